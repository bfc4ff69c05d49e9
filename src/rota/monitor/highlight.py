"""A job's script in pieces, each named by what it is. The terminal and the web colour them."""

from collections.abc import Iterator

from pygments.lexer import inherit
from pygments.lexers.shell import BashLexer
from pygments.token import Comment, Keyword, Name, Operator, String, is_token_subtype

from rota.controller.call import printable

_KINDS = (
    ("directive", Comment.Preproc),
    ("module", Name.Namespace),
    ("comment", Comment),
    ("string", String),
    ("variable", Name.Variable),
    ("keyword", Keyword),
    ("keyword", Name.Builtin),
)


class _JobScript(BashLexer):
    tokens = {  # noqa: RUF012 - Pygments wants it so
        "root": [
            (r"^#(?:SBATCH|PBS|MSUB|BSUB)\b.*", Comment.Preproc),
            (r"\b(?:module|ml)[ \t]+[^\n;&|#]+", Name.Namespace),
            # Its own rule searches the whole script for the end of each here-document.
            (r"""<<-?[ '"\\]*+(\w++).{0,200}+(?:\n.{0,999}+){0,99}?\n *+\1$""", String),
            (r"<<+", Operator),
            inherit,
        ]
    }


def harmless(text: str) -> str:
    """Printable, but for its line breaks."""
    lines = text.replace("\r\n", "\n").expandtabs().split("\n")
    return "\n".join(map(printable, lines))


def pieces(script: str) -> Iterator[tuple[str, str]]:
    for token, text in _JobScript(ensurenl=False).get_tokens(harmless(script)):
        yield next((kind for kind, family in _KINDS if is_token_subtype(token, family)), ""), text
