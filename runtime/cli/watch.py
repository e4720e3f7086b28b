"""`powerrt` with no command: it joins a source, a model and the outputs."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Annotated

from typer import Context, Option

from firmware_bridge import Settings, UserError
from firmware_bridge.cli import Json, option_group, refuse_options
from firmware_bridge.ports import open_ports, public_name
from firmware_bridge.stream import Batch
from firmware_bridge.text import printable, valid_unicode
from runtime.cli.options import FILE_OPTIONS, PORT_OPTIONS, EngineName, Ports, port_settings
from runtime.cli.sources import open_demo, read_replay, stop_on_signal, until_stopped
from runtime.events import Timing, Verdict
from runtime.model import DEMO, Model, load, load_newest
from runtime.outputs import Send
from runtime.outputs.background import BEHIND_BYTES, BackgroundStream, background_streams
from runtime.outputs.captures import save_capture
from runtime.outputs.lines import LineWriter
from runtime.watch import Watch


@option_group("settings", port_settings)
def watch_command(
    context: Context,
    settings: Settings,
    ports: Ports = None,
    replay: Annotated[list[Path] | None, Option(metavar="FILE", help="Judge a recording. Repeatable.")] = None,
    demo: Annotated[bool, Option("--demo", help="Watch a simulated router turn hostile.")] = False,
    model: Annotated[
        list[Path] | None, Option(metavar="FILE", help="One for all sources, or one each, in order.")
    ] = None,
    target: Annotated[str | None, Option(metavar="NAME", help="cpu, cuda or tensorrt; by default the file's.")] = None,
    engine: EngineName = None,
    hop: Annotated[int | None, Option(min=1, metavar="SAMPLES", help="By default the model's own.")] = None,
    count: Annotated[int | None, Option(min=1, metavar="N", help="Stop after this many windows.")] = None,
    json: Json = False,
    alarms: Annotated[Path, Option(metavar="FOLDER", help="Where a port's alarms are saved.")] = Path("alarms"),
    mqtt: Annotated[str | None, Option(metavar="URL", help="Publish to mqtt[s]://[user@]host[/prefix].")] = None,
    metrics: Annotated[str | None, Option(metavar="[HOST:]PORT", help="Serve Prometheus metrics.")] = None,
) -> None:
    """Tell from a device's power draw whether it is compromised."""
    if context.invoked_subcommand:
        return
    if sum(map(bool, (ports, replay, demo))) != 1:
        raise UserError("name one source: --port PORT, --replay FILE or --demo; `powerrt ports` lists what is attached")
    if not ports:
        unused = [*PORT_OPTIONS, "alarms", *(FILE_OPTIONS if demo else ())]
        refuse_options(context, unused, "on the demo" if demo else "on a replay, only on a port")
    models = _load_models(model or ([DEMO] if demo else []), len(ports or replay or [demo]), target, engine)
    watch = Watch(models[0], hop, live=not replay)
    with ExitStack() as stack:
        # The sources open first. If another powerrt has the port, this one must not touch what that one publishes.
        names, batches = _open_sources(stack, ports, replay, settings, models, hop)
        for name, each in zip(names, models, strict=True):
            watch.add(name, each)
        stdout = stack.enter_context(background_streams(stop := stop_on_signal()))
        remote = _open_remote_outputs(stack, watch, mqtt, metrics)
        for each in watch.models:
            print(printable(f"Model {each.name}: {each.card.describe()}; {each.engine.description}"), file=sys.stderr)
        outputs: list[Send] = [partial(save_capture, watch, alarms), *remote] if ports else remote[:]
        if stdout.isatty() and not (json or replay):
            from runtime.outputs.live import live_view

            outputs.append(stack.enter_context(live_view(watch)))
        else:
            outputs.append(LineWriter(stdout, json))
        batches = _warn_if_lost(batches, stdout) if remote else _while_read(batches, stdout, stop, bool(replay))
        _send_events(watch, until_stopped(batches, stop), outputs, count)
    if stdout.error and not isinstance(stdout.error, BrokenPipeError):  # A reader may leave, as `| head` does.
        raise UserError(f"stdout could not be written ({stdout.error.strerror}), so events were lost")


def _load_models(paths: list[Path], sources: int, target: str | None, engine: str | None) -> list[Model]:
    """Return one model per source. A file that serves several sources is loaded once."""
    if len(paths) not in (0, 1, sources):
        raise UserError(f"{len(paths)} models are given for {sources} sources; give one --model for all, or one each")
    loaded = {path: load(path, target, engine=engine) for path in dict.fromkeys(paths)}
    models = [loaded[path] for path in paths] or [load_newest(target, engine)]
    return models if len(models) == sources else models * sources


def _open_sources(
    stack: ExitStack,
    ports: list[str] | None,
    replay: list[Path] | None,
    settings: Settings,
    models: list[Model],
    hop: int | None,
) -> tuple[list[str], Iterable[Batch]]:
    """Return the names of the sources, and their batches."""
    if ports:
        return [public_name(port) for port in ports], stack.enter_context(open_ports(ports, settings))
    if not replay:
        name, batches = stack.enter_context(open_demo())
        return [name], batches
    if len(set(replay)) < len(replay):
        raise UserError("the same file is given to --replay twice; name each once")
    replays = [read_replay(path, settings, model.card, hop) for path, model in zip(replay, models, strict=True)]
    return [valid_unicode(path) for path in replay], chain(*replays)


def _open_remote_outputs(stack: ExitStack, watch: Watch, mqtt: str | None, metrics: str | None) -> list[Send]:
    outputs = []
    if metrics:
        from runtime.outputs.prometheus import serve_metrics

        outputs.append(stack.enter_context(serve_metrics(watch, metrics)))
    if mqtt:
        from runtime.outputs.mqtt import publish_to

        outputs.append(stack.enter_context(publish_to(watch, mqtt)))
    return outputs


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


def _send_events(watch: Watch, batches: Iterable[Batch], outputs: list[Send], count: int | None) -> None:
    seen = 0
    for event in chain.from_iterable(map(watch.feed, batches)):
        for send in outputs:
            send(event)
        if isinstance(event, Verdict | Timing) and (seen := seen + 1) == count:
            break
    for send in outputs:
        send(watch.summary())
