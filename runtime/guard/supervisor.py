"""Sees that one device has a model: it loads one or learns one, and swaps in each update."""

import queue
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from firmware_bridge import UserError, stream
from firmware_bridge.ports import public_name
from firmware_bridge.text import valid_unicode
from runtime.events import BLIND, DeviceEvent, Notice, Progress
from runtime.guard.config import DeviceConfig
from runtime.guard.folder import DeviceFolder
from runtime.guard.learning import Learner
from runtime.guard.training import check_can_train, fit_baseline
from runtime.model import Model, load
from runtime.watch import Watch
from runtime.watch.device_state import DeviceState

PROGRESS_STEPS = 20

Load = Callable[[Path | None, str | None, str | None], Model]
Step = Callable[[], list[DeviceEvent]]


class Supervisor:
    """Slow work runs in other threads, which queue a step for the main one. So the device changes between batches."""

    def __init__(self, config: DeviceConfig, home: Path, watch: Watch, load_shared: Load) -> None:
        self.config, self.source, self.folder = config, public_name(config.port), DeviceFolder(home, config.name)
        self._watch, self._load_shared, self._steps = watch, load_shared, queue.SimpleQueue[Step]()
        self._learner: Learner | None = None
        self._reported, self._seconds = -1, config.learn_seconds or 0  # The last step of progress, and its end.
        self._digest, self._files = "", list[Path]()  # The original model's digest, and it and its updates.
        self.original: Path | None = None  # The model before any update.
        watch.add(self.source, name=config.name)

    def preload(self) -> None:
        """Load the model ahead of `start`, if there is one."""
        if not self._must_learn():
            self._load_original()

    def start(self) -> Exception | None:
        """Begin to judge or to learn. If neither can be done, make the device blind and return the cause."""
        try:
            if self._must_learn():
                self._start_learning()
            else:
                self._start_judging()
        except (UserError, OSError) as error:
            self._steps.put(partial(self._fail, error))
            return error
        return None

    def take(self, item: stream.Block | stream.Gap) -> None:
        """Record an item of this device, if it is learning."""
        if self._learner:
            self._learner.add(item)

    def events(self) -> Iterator[DeviceEvent]:
        """Take the steps that are due, and yield their events. Call it from the main thread."""
        if self._learner:
            yield from self._follow(self._learner)
        while not self._steps.empty():
            yield from self._steps.get()()

    def look_for_update(self) -> None:
        """Load the newest model that opens, if the files have changed. It is slow, so call it from a thread."""
        if not self.original or (files := [self.original, *self.folder.updates(self._digest)]) == self._files:
            return
        self._files = files
        for file in reversed(files):
            if not file.exists():
                self._steps.put(partial(self._say, f"{file} is gone, so it keeps its model until a restart"))
                return
            try:
                self._steps.put(partial(self._use, load(file, self.config.target, engine=self.config.engine)))
                return
            except (UserError, OSError) as error:
                self._steps.put(partial(self._say, f"a model is passed over, as {error}"))

    def update_count(self) -> int:
        """Count the updates that could be undone."""
        return len(self.folder.updates(self._digest)) if self.original else 0

    def close(self) -> None:
        """Finish any recording."""
        if self._learner:
            self._learner.close()

    def _must_learn(self) -> bool:
        return bool(self.config.learn_seconds) and not self.folder.learnt.exists()

    def _load_original(self) -> Model:
        config, learnt = self.config, self.folder.learnt
        return self._load_shared(config.model or (learnt if learnt.exists() else None), config.target, config.engine)

    def _start_learning(self) -> None:
        check_can_train()
        self._learner = Learner(self.folder, self._seconds)
        advice = "The device must be clean meanwhile, and should do all that it normally does"
        plan = f"learning what is normal for {self._seconds:g} s. {advice}"
        plan = f"it has recordings but no {self.folder.learnt}" if self._learner.is_complete else plan
        self._steps.put(partial(self._say, plan))

    def _start_judging(self) -> None:
        config, model = self.config, self._load_original()
        self._adopt(model)
        if config.learn_seconds:
            self._steps.put(partial(self._say, f"it has learnt before; to learn again, delete {self.folder.path}"))
        if model.card.alarm and config.false_alarms not in (None, budget := model.card.alarm.false_alarms_per_day):
            remedy = f"delete {self.folder.learnt} to fit it again from its recordings, and then update it"
            self._steps.put(partial(self._say, f"its budget stays at {budget:g} false alarms per day; {remedy}"))
        self._watch.add(self.source, model, hop=config.hop)
        self.look_for_update()  # Its step is taken before the first batch is judged.

    def _adopt(self, model: Model) -> None:
        self._digest, self._files = model.digest, [model.path]
        self.original = model.path

    def _follow(self, learner: Learner) -> list[DeviceEvent]:
        device = self._watch.devices[self.source]
        if learner.error:
            self._learner = None
            return self._fail(f"{learner.error}; restart powerrt to go on learning")
        if learner.seconds > self._seconds:
            self._seconds = learner.seconds
            return self._say(f"it will learn for {learner.seconds:.0f} s, as a model needs more in one piece")
        if learner.is_complete:
            self._learner, device.activity = None, "fitting its model"
            threading.Thread(target=self._fit, daemon=True).start()
            return [Progress(self.source, learner.seconds, learner.seconds), *self._say("fitting its model")]
        progress = Progress(self.source, round(learner.recorded, 1), learner.seconds)
        share = learner.recorded / learner.seconds
        device.activity, step = f"{share:.0%} of {learner.seconds:.0f} s recorded", int(PROGRESS_STEPS * share)
        is_new, self._reported = step != self._reported, step
        # An alarm from an earlier start, for a fit that failed, ends now that there will be another.
        return [progress, *device.set_blind(BLIND, None, device.received)] if is_new else []

    def _fit(self) -> None:
        try:
            findings = fit_baseline(self.folder, self.config.false_alarms or 1)
            model = load(self.folder.learnt, self.config.target, engine=self.config.engine)
        except (UserError, OSError) as error:
            self._steps.put(partial(self._fail, f"{error}. A restart with a longer time to learn adds to what it has"))
            return
        self._steps.put(partial(self._use, model, findings))

    def _use(self, model: Model, findings: list[str] | None = None) -> list[DeviceEvent]:
        if isinstance(device := self._watch.devices[self.source], DeviceState):
            try:
                device.swap(model)
            except UserError as error:
                return self._say(f"it keeps its model, as {error}")
        else:
            self._adopt(model)
            self._watch.add(self.source, model, hop=self.config.hop)
        return self._say("; ".join([f"it is now judged by {model.name}", *(findings or [])]))

    def _say(self, message: str) -> list[DeviceEvent]:
        return [Notice(self.source, valid_unicode(message))]

    def _fail(self, cause: object) -> list[DeviceEvent]:
        device = self._watch.devices[self.source]
        device.activity = valid_unicode(f"it has no model: {cause}")
        return device.set_blind(BLIND, device.activity, device.received) or self._say(device.activity)
