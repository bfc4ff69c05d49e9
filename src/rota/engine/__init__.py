"""Every decision. Requests, reports and the time go in; changes and effects come out.

Nothing here touches a clock, socket, disk or random source. A function that refuses a request
does so before it changes anything.
"""
