"""The page's screens, and what its buttons do."""

import math
import threading
from contextlib import AbstractContextManager
from typing import Any

from flask import Flask, abort, redirect, render_template, request, url_for
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from firmware_bridge import UserError
from firmware_bridge.text import valid_unicode
from runtime.events import local_time
from runtime.guard import Guard
from runtime.guard.supervisor import Supervisor
from runtime.guard.training import original_model, update_model
from runtime.history.database import ATTACK, DAY, HOUR, MINUTE, NORMAL, UNREVIEWED, Database, open_history
from runtime.history.timeline import RECENT_SECONDS, RECENT_STEP
from runtime.web.charts import timeline_chart, trace_chart

PAGE_ROWS, HOME_ROWS = 50, 5
SPANS = {"15 minutes": (RECENT_SECONDS, RECENT_STEP), "day": (DAY, 5 * MINUTE), "month": (30 * DAY, 3 * HOUR)}
UPDATING = "Fitting the model again. The device stays guarded meanwhile."


class Pages:
    """Each public method answers one address."""

    def __init__(self, guard: Guard) -> None:
        self._guard, self._lock = guard, threading.Lock()
        self._devices = {each.config.name: each for each in guard.supervisors.values()}
        self._outcomes: dict[str, tuple[str, bool]] = {}  # Each device's last update, and whether it went well.

    def devices(self) -> str:
        """Show each device, and the alarms that most need a review. A failed history hides no device's state."""
        span = request.args.get("span", "")
        span = span if span in SPANS else next(iter(SPANS))
        try:
            with self._history() as database:
                cards = [self._card(each, span, database) for each in self._devices.values()]
                rows, fault = [row for row in database.queue(None, HOME_ROWS) if row.review == UNREVIEWED], None
        except UserError as error:
            cards, rows, fault = [self._card(each, span, None) for each in self._devices.values()], [], error
        return render_template("devices.html", cards=cards, rows=rows, span=span, spans=SPANS, fault=fault)

    def alarms(self) -> str:
        """Show one page of the alarms of all devices or of one."""
        device, number = request.args.get("device"), request.args.get("page", 1, int)
        with self._history() as database:
            counts = database.counts(device)
            last = max(-(-sum(counts.values()) // PAGE_ROWS), 1)
            number = min(max(number, 1), last)
            rows = database.queue(device, PAGE_ROWS, (number - 1) * PAGE_ROWS)
        unreviewed = counts.get(UNREVIEWED, 0)
        totals = {"total": sum(counts.values()), "unreviewed": unreviewed, "page": number, "last": last}
        return render_template("alarms.html", rows=rows, device=device, **totals)

    def alarm(self, number: int) -> str:
        """Show one alarm."""
        with self._history() as database:
            try:
                row = database.alarm(number)
            except UserError:
                abort(404, f"There is no alarm {number}.")
            others = [each for each in database.queue(None, 2) if each.review == UNREVIEWED and each.id != number]
            card = self._card(self._devices[row.device], "", database) if row.device in self._devices else None
        try:
            chart, fault = row.recording and trace_chart(row, self._guard.home / row.recording), None
        except (UserError, OSError) as error:
            chart, fault = None, valid_unicode(error)
        return render_template("alarm.html", row=row, chart=chart, fault=fault, card=card, others=others)

    def review(self, number: int) -> Response:
        """Set an alarm's review."""
        with self._history() as database:
            database.review(number, request.form["review"])
        return redirect(url_for("alarm", number=number), 303)

    def change_model(self) -> Response:
        """Start an update of a device's model, or undo the last one. Then go back to the screen that asked."""
        device = self._devices.get(name := request.form["device"]) or abort(404, "No such device is being guarded.")
        with self._lock:
            if self._outcomes.get(name) != (UPDATING, True):
                self._outcomes[name] = UPDATING, True
                threading.Thread(target=self._change, args=(device, "undo" in request.form), daemon=True).start()
        alarm = request.form.get("alarm", type=int)
        return redirect(url_for("alarm", number=alarm) if alarm else url_for("devices"), 303)

    def _change(self, device: Supervisor, undo: bool) -> None:
        home, name = self._guard.home, device.config.name
        try:
            original = original_model(home, name)
            if undo:
                device.folder.undo(original)
            text, went_well = "the previous model is back" if undo else update_model(home, name, original), True
        except (UserError, OSError) as error:
            text, went_well = valid_unicode(error), False
        self._outcomes[name] = f"{text[0].upper()}{text[1:]}.", went_well

    def _card(self, supervisor: Supervisor, span: str, database: Database | None) -> dict[str, Any]:
        """Gather what is shown of a device. Its timeline is left out if `span` names none."""
        device, now = self._guard.watch.devices[supervisor.source], self._guard.watch.clock()
        counts, chart = database.counts(device.name) if database else {}, None
        if span in SPANS:
            seconds, step = SPANS[span]
            stored = database.timeline(device.name, now - seconds, step) if database and step >= MINUTE else []
            points = stored if step >= MINUTE else list(self._guard.keeper.timelines[device.source].recent)
            if step < MINUTE and points:  # Just after a start, there is little to show.
                seconds = min(max(math.ceil((now - points[0].time) / MINUTE), 2) * MINUTE, seconds)
            chart = timeline_chart(points, now - seconds, seconds, step)
        message, went_well = self._outcomes.get(device.name, ("", True))
        return {
            "device": device,
            "chart": chart,
            "unreviewed": counts.get(UNREVIEWED, 0),
            "reviewed": sum(counts.get(review, 0) for review in (NORMAL, ATTACK)),
            "updates": supervisor.update_count(),
            "message": message,
            "went_well": went_well,
            "is_busy": message == UPDATING,
        }

    def _history(self) -> AbstractContextManager[Database]:
        return open_history(self._guard.home, create=True)


def add_pages(app: Flask, guard: Guard) -> None:
    """Give `app` the screens and the buttons of `guard`."""
    pages = Pages(guard)
    app.get("/")(pages.devices)
    app.get("/alarms")(pages.alarms)
    app.get("/alarms/<int:number>")(pages.alarm)
    app.post("/alarms/<int:number>")(pages.review)
    app.post("/model")(pages.change_model)
    app.jinja_env.filters |= {"time": local_time, "duration": _duration}
    app.register_error_handler(UserError, lambda error: (render_template("error.html", text=valid_unicode(error)), 409))
    app.register_error_handler(HTTPException, lambda e: (render_template("error.html", text=e.description), e.code))


def _duration(seconds: float) -> str:
    for size, unit in (DAY, "days"), (HOUR, "h"), (MINUTE, "min"):
        if abs(seconds) >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"
