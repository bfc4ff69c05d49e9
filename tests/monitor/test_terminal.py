"""The full-screen view, driven by Textual's pilot."""

import asyncio

from rota.client.request import Controller
from rota.monitor.columns import SHEETS
from rota.monitor.highlight import pieces
from rota.monitor.rows import unknown_job
from rota.monitor.sources.source import Own, Reading
from rota.monitor.terminal.app import Top


class Canned:
    period_s = 600

    def __init__(self, name, jobs=(), errors=()):
        self.name, self.reading = name, Reading({"running": list(jobs)}, list(errors))

    async def read(self, sheets):
        return self.reading


class Silent(Canned):
    async def read(self, sheets):
        await asyncio.Event().wait()


def drive(sources, script):
    async def main():
        sheets = {name: sheet.among(len(sources)) for name, sheet in SHEETS.items()}
        app = Top(sources, sheets, "running")

        async def shows(text):
            async with asyncio.timeout(30):
                while text not in (lines := screen_text(app)):
                    await pilot.pause(0.02)
            return lines

        async with app.run_test(size=(130, 50)) as pilot:
            await script(app, pilot, shows)

    asyncio.run(main())


def screen_text(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


def test_a_scripts_directives_and_modules_stand_out():
    script = "#SBATCH -c2\n# note\nmodule load gcc\ncat <<'END'\nit's\nEND\nls"
    found = list(pieces(script))
    assert "".join(text for _, text in found) == script
    assert [(kind, text.strip()) for kind, text in found if kind] == [
        ("directive", "#SBATCH -c2"),
        ("comment", "# note"),
        ("module", "module load gcc"),
        ("string", "<<'END'\nit's\nEND"),
    ]


def test_ten_thousand_jobs_are_sorted_filtered_and_refreshed_beside_failing_clusters():
    jobs = [
        unknown_job("big", str(n), "RUNNING")
        | {"name": f"job{n}x", "cpus": 1, "cpu_efficiency": 100 - n / 100 if n else None}
        for n in range(10_000)
    ]
    big = Canned("big", jobs)

    async def script(app, pilot, shows):
        def ids():
            return [row["id"] for row in app.table.rows]

        await shows("broken: `ssh broken x` [failed]\\x1b")
        await shows("job9999x")
        assert (ids()[0], ids()[-1]) == ("9999", "0")
        await pilot.press("end")
        await shows("job0x")
        await pilot.press("e")
        assert (ids()[0], ids()[-1]) == ("1", "0")
        await pilot.press("i", "down", "down")
        assert ids()[:11] == list(map(str, range(11)))
        big.reading = Reading({"running": jobs[1:]}, [])
        await pilot.press("f5")
        await shows("9999 jobs")
        assert ids()[app.table.cursor] == "2"
        await pilot.press("slash", *"b77x", "enter")
        await shows("job77x")
        assert ids() == ["77"]

    drive([Silent("slow"), Canned("broken", errors=["`ssh broken x` [failed]\x1b"]), big], script)


def test_a_real_clusters_tabs_and_job_page(fresh):
    cluster = fresh.up("--nodes=1", "--cpus=4")
    cluster.ok("sacctmgr", "-i", "modify", "qos", "normal", "set", "GrpTRES=cpu=2,mem=8G")
    job = cluster.submit("module load gcc; sleep 600", "--job-name=[bold]x[/]")
    cluster.submit("true", "--hold")
    cluster.reach(job, "RUNNING")

    async def script(app, pilot, shows):
        await shows("[bold]x[/]")
        await pilot.press("enter")
        page = await shows("module load gcc")
        assert f"Job {job}  [bold]x[/]" in page and "Median load" in page
        await pilot.press("escape", "tab")
        await shows("JobHeld")
        await pilot.press("3")
        assert "n1" in await shows("mixed")
        await pilot.press("4")
        lines = [line.split() for line in (await shows("GrpTRES:mem")).splitlines()]
        assert ["qos:normal", "all", "GrpTRES:cpu", "1", "2", "50%"] in lines
        assert ["qos:normal", "all", "GrpTRES:mem", "0", "8G", "0%"] in lines

    drive([Own(Controller(str(cluster.home)))], script)
