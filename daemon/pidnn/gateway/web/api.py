"""The JSON API, for the page and for scripts."""

import json
import math
import time
from typing import Any

from aiohttp import web

from pidnn.gateway.history import reader
from pidnn.gateway.services import Services
from pidnn.gateway.web import views
from pidnn.gateway.web.guard import VISITOR, Guard
from pidnn.interface.messages import Alarm, Extra, LoopInfo, Outcome, Result, finite
from pidnn.interface.parameters import ACTIONS, PARAMETERS, Action, Parameter, Role

STATUSES = {
    Outcome.DONE: 200,
    Outcome.UNKNOWN: 404,
    Outcome.WRONG_TYPE: 400,
    Outcome.OUT_OF_RANGE: 422,
    Outcome.REFUSED: 409,
    Outcome.UNAVAILABLE: 503,
}
USUAL_POINTS, MOST_POINTS = 600, 5000
USUAL_EVENTS, MOST_EVENTS = 200, 5000
MOST_WORDS = 20
LATEST_TIME = 1e11  # s since 1970
COARSEST = 2.5  # a trend may come from roll-ups this many of its steps wide


def _number(request: web.Request, name: str, usual: float, low: float, high: float) -> float:
    try:
        value = float(request.query.get(name, usual))
    except ValueError:
        value = math.nan
    if not low <= value <= high:
        raise web.HTTPBadRequest(text=f"{name} must be a number from {low:g} to {high:g}")
    return value


def _window(request: web.Request, usual_span: float) -> tuple[float, float]:
    end = _number(request, "end", time.time(), 0, LATEST_TIME)
    span = _number(request, "span", usual_span, 0.001, LATEST_TIME)
    start = _number(request, "start", max(0.0, end - span), 0, LATEST_TIME)
    if start >= end:
        raise web.HTTPBadRequest(text="start must be before end")
    return start, end


def _words(request: web.Request) -> list[str]:
    if len(words := request.query.get("find", "").split()) > MOST_WORDS:
        raise web.HTTPBadRequest(text=f"find takes up to {MOST_WORDS} words")
    return words


async def _body(request: web.Request) -> dict[str, Any]:
    # A browser lets another site post a form or plain text unasked, but not JSON.
    if request.content_type != "application/json":
        raise web.HTTPUnsupportedMediaType(text="send application/json")
    try:
        body = json.loads(await request.read() or "{}", parse_int=float)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise web.HTTPBadRequest(text="the body must be a JSON object")
    return body


class Api:
    def __init__(self, services: Services, guard: Guard) -> None:
        self._services, self._guard, self._live = services, guard, services.live

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/api/login", self.log_in, name="login"),
            web.post("/api/logout", self.log_out),
            web.get("/api/loops", self.overview),
            web.get("/api/loops/{loop}", self.loop),
            web.get("/api/loops/{loop}/learning", self.learning),
            web.get("/api/loops/{loop}/trend", self.trend),
            web.get("/api/loops/{loop}/events", self.events),
            web.get("/api/events", self.events),
            web.get("/api/alarms", self.alarms),
            web.post("/api/alarms/acknowledge", self.acknowledge_all),
            web.post("/api/loops/{loop}/{command}", self.command),
            web.post("/api/daemon/{command:acknowledge}", self.command),
        ]

    def _loop(self, request: web.Request) -> LoopInfo:
        if (loop := self._live.loops.get(request.match_info["loop"])) is None:
            raise web.HTTPNotFound(text="there is no such loop")
        return loop

    def _loop_name(self, request: web.Request) -> str | None:
        return self._loop(request).name if "loop" in request.match_info else None

    def _every_alarm(self) -> list[Alarm]:
        return [it for alarms in self._live.alarms.values() for it in alarms.values()]

    def _with_context(self, request: web.Request, **content: Any) -> web.Response:
        """What every view of the page needs beside its own content."""
        visitor, authenticator = request[VISITOR], self._services.authenticator
        role = authenticator.role_of(visitor) or Role.VIEWER
        commands: list[Parameter | Action | Extra] = [
            *PARAMETERS.values(),
            *ACTIONS.values(),
            *self._live.extras,
        ]
        context = {
            "time": time.time(),
            "silent": self._live.silent,
            "history_problem": self._services.historian.problem,
            "daemon_alarms": [views.alarm_view(it) for it in self._live.alarms_of(None)],
            "unacknowledged": sum(not alarm.acknowledged for alarm in self._every_alarm()),
            "user": visitor.proven and {"name": visitor.name, "role": role.name.lower()},
            "has_users": authenticator.has_users,
            "may": [it.name for it in commands if it.role is not None and role >= it.role],
        }
        return web.json_response(context | content)

    async def log_in(self, request: web.Request) -> web.Response:
        body = await _body(request)
        name, password = body.get("user"), body.get("password")
        if not (isinstance(name, str) and isinstance(password, str)):
            raise web.HTTPBadRequest(text="give user and password")
        token = await self._guard.log_in(request[VISITOR], name.strip(), password)
        return web.json_response({"token": token})

    async def log_out(self, request: web.Request) -> web.Response:
        self._guard.log_out(request)
        return web.json_response({})

    async def overview(self, request: web.Request) -> web.Response:
        words = _words(request)
        every = [views.summary(self._services, loop) for loop in self._live.loops.values()]
        found = [it for it in every if reader.has_words(words, it["name"], it["description"])]
        found.sort(key=views.worst_first)
        count = int(_number(request, "count", len(found), 0, 1e9))
        return self._with_context(
            request,
            loops=found[:count],
            found=len(found),
            total=len(every),
            troubled=sum(view["level"] > views.NOTHING for view in every),
        )

    async def alarms(self, request: web.Request) -> web.Response:
        alarms = sorted(self._every_alarm(), key=views.most_urgent_first)
        return self._with_context(request, alarms=[views.alarm_view(it) for it in alarms])

    async def acknowledge_all(self, request: web.Request) -> web.Response:
        """Only those raised by the time that is given, so that none goes unseen."""
        visitor, gate, sent = request[VISITOR], self._services.gate, time.time()
        gate.check(visitor, None, "acknowledge")
        seen = (await _body(request)).get("value")
        if not isinstance(seen, float):
            raise web.HTTPBadRequest(text='send {"value": ...}, the time of the list that you saw')
        waiting = [it for it in self._every_alarm() if not it.acknowledged and it.since <= seen]
        for alarm in waiting:
            result = await gate.command(visitor, alarm.loop, "acknowledge", alarm.name)
            if result.outcome == Outcome.UNAVAILABLE:
                return web.json_response(vars(result), status=STATUSES[result.outcome])
        await self._live.caught_up(sent)
        return web.json_response(vars(Result(Outcome.DONE, f"{len(waiting)} acknowledged")))

    async def loop(self, request: web.Request) -> web.Response:
        return self._with_context(request, loop=views.whole(self._services, self._loop(request)))

    async def learning(self, request: web.Request) -> web.Response:
        name = self._loop(request).name
        detail = None if self._live.silent else await self._services.control.detail(name)
        if detail is None:
            return web.json_response({"text": "the control process does not answer"}, status=503)
        return web.json_response(finite(vars(detail)))

    async def trend(self, request: web.Request) -> web.Response:
        loop, (start, end) = self._loop(request), _window(request, 600.0)
        step = (end - start) / int(_number(request, "points", USUAL_POINTS, 1, MOST_POINTS))
        # On a fixed grid, a moving window does not shimmer.
        origin, recent = start // step * step, self._services.historian.recent(loop.name)
        trend = await self._services.historian.ask(
            lambda file: reader.trend(file, loop.name, origin, end, step, COARSEST * step, recent)
        )
        return web.json_response(
            {"start": start, "end": end} | views.trend_view(trend, step, loop.period)
        )

    async def events(self, request: web.Request) -> web.Response:
        loop, (start, end) = self._loop_name(request), _window(request, LATEST_TIME)
        count = int(_number(request, "count", USUAL_EVENTS, 1, MOST_EVENTS))
        tables = {"": ("events", "audit"), "true": ("audit",), "false": ("events",)}
        if (chosen := tables.get(request.query.get("audit", ""))) is None:
            raise web.HTTPBadRequest(text="audit must be true or false")
        names, words = request.query.get("names", "").split(), _words(request)
        events = await self._services.historian.ask(
            lambda file: reader.events(file, loop, start, end, count, True, chosen, names, words)
        )
        return web.json_response({"events": [finite(vars(event)) for event in events]})

    async def command(self, request: web.Request) -> web.Response:
        loop, name = self._loop_name(request), request.match_info["command"]
        body, sent = await _body(request), time.time()
        if body.keys() - {"value"} or isinstance(body.get("value"), list):
            raise web.HTTPBadRequest(
                text='send {"value": ...}, or {} for a command that takes none'
            )
        result = await self._services.gate.command(request[VISITOR], loop, name, body.get("value"))
        if result.ok:
            await self._live.caught_up(sent)
        return web.json_response(vars(result), status=STATUSES[result.outcome])
