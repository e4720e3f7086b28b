"""The options of the outputs, and the loop that feeds them."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from typing import Annotated, Any

from typer import Option

from firmware_bridge import UserError
from firmware_bridge.cli import Json
from firmware_bridge.stream import Batch
from firmware_bridge.text import printable
from runtime.cli.sources import stop_on_signal, until_stopped
from runtime.guard import Guard
from runtime.outputs import Send
from runtime.outputs.background import BEHIND_BYTES, BackgroundStream, background_streams
from runtime.outputs.lines import LineWriter
from runtime.watch import Watch


@dataclass(frozen=True)
class OutputOptions:
    """Where events go, and when to stop."""

    count: int | None
    json: bool
    quiet: bool
    alarms: Path | None
    max_mb: float | None
    mqtt: str | None
    metrics: str | None
    web: str | None

    def with_defaults(self, stated: dict[str, Any], home: Path) -> "OutputOptions":
        """Take what the command line leaves open from the top of a configuration file in the folder `home`."""
        stated = stated | {name: str(stated[name]) for name in ("metrics", "web") if name in stated}
        stated |= {"alarms": home / Path(stated["alarms"]).expanduser()} if "alarms" in stated else {}
        return replace(self, **{name: value for name, value in stated.items() if not getattr(self, name)})


def output_options(
    count: Annotated[int | None, Option(min=1, metavar="N", help="Stop after this many windows.")] = None,
    json: Json = False,
    quiet: Annotated[bool, Option("--quiet", help="Write only alarms, notices and changes of state.")] = False,
    alarms: Annotated[Path | None, Option(metavar="FOLDER", help="For alarms' samples; by default alarms/.")] = None,
    max_mb: Annotated[float | None, Option(min=1e-3, metavar="N", help="The most that they take; 1000.")] = None,
    mqtt: Annotated[str | None, Option(metavar="URL", help="Publish to mqtt[s]://[user@]host[/prefix].")] = None,
    metrics: Annotated[str | None, Option(metavar="[HOST:]PORT", help="Serve Prometheus metrics.")] = None,
    web: Annotated[str | None, Option(metavar="[HOST:]PORT", help="Serve the page of devices and alarms.")] = None,
) -> OutputOptions:
    """Gather the options of the outputs."""
    return OutputOptions(count, json, quiet, alarms, max_mb, mqtt, metrics, web)


def send_events(watch: Watch, batches: Iterable[Batch], options: OutputOptions, guard: Guard | None = None) -> None:
    """Open the outputs, and pass them the events of `batches` until those end or a signal comes."""
    with ExitStack() as stack:
        stdout = stack.enter_context(background_streams(stop := stop_on_signal()))
        outputs: list[Send] = [guard.keeper.send] if guard else []
        ticks = _open_remote_outputs(stack, watch, options, guard, outputs)
        for each in watch.models:
            print(printable(f"Model {each.name}: {each.card.describe()}; {each.engine.description}"), file=sys.stderr)
        if stdout.isatty() and watch.is_live and not (options.json or options.quiet):
            from runtime.outputs.live import live_view

            outputs.append(stack.enter_context(live_view(watch)))
        else:
            outputs.append(LineWriter(stdout, options.json, options.quiet))
        if options.mqtt or options.metrics or options.web:
            batches = _warn_if_lost(batches, stdout)
        else:
            batches = _while_read(batches, stdout, stop, can_wait=not watch.is_live)
        watch.max_windows = options.count or math.inf
        for batch in until_stopped(batches, stop):
            for event in (guard or watch).feed(batch):
                for send in outputs:
                    send(event)
            if watch.is_done:
                break
            for tick in ticks:
                tick()
        for send in outputs:
            send(watch.summary())
    if stdout.error and not isinstance(stdout.error, BrokenPipeError):  # A reader may leave, as `| head` does.
        raise UserError(f"stdout could not be written ({stdout.error.strerror}), so events were lost")


def _open_remote_outputs(
    stack: ExitStack, watch: Watch, options: OutputOptions, guard: Guard | None, outputs: list[Send]
) -> list[Callable[[], None]]:
    """Add to `outputs`, and return the functions that are to be called after each batch."""
    if options.web and guard:
        from runtime.web import serve_page

        print(f"The page is at {serve_page(guard, options.web)}", file=sys.stderr)
    if options.metrics:
        from runtime.outputs.prometheus import serve_metrics

        outputs.append(stack.enter_context(serve_metrics(watch, options.metrics)))
    if not options.mqtt:
        return []
    from runtime.outputs.mqtt import publish_to

    outputs.append(publisher := stack.enter_context(publish_to(watch, options.mqtt, guard.keeper if guard else None)))
    return [publisher.tick]


def _while_read(batches: Iterable[Batch], stdout: BackgroundStream, stop: Event, can_wait: bool) -> Iterator[Batch]:
    """Pass batches on while stdout, the only output, has a reader. A replay waits for a slow one and loses nothing."""
    for batch in batches:
        if can_wait:
            stdout.wait(stop, BEHIND_BYTES // 4)
        if stdout.error:
            return
        yield batch


def _warn_if_lost(batches: Iterable[Batch], stdout: BackgroundStream) -> Iterator[Batch]:
    """Pass all batches on, since there are other outputs, and say so once if stdout fails."""
    batches = iter(batches)
    for batch in batches:
        yield batch
        if stdout.error:
            print(f"stdout failed ({stdout.error.strerror}); the other outputs go on", file=sys.stderr)
            yield from batches
