"""`powerrt` with no command: it joins a source, a model and the outputs."""

import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from firmware_bridge import Settings, UserError
from firmware_bridge.cli import Json, option_group
from firmware_bridge.ports import open_ports
from firmware_bridge.stream import Batch
from runtime.cli.options import EngineName, Ports, port_settings
from runtime.cli.sources import open_demo, read_replay, until_stopped
from runtime.events import Timing, Verdict
from runtime.model import DEMO, load, load_newest
from runtime.outputs import Send
from runtime.outputs.captures import save_capture
from runtime.outputs.lines import printable, write_json, write_text
from runtime.watch import Watch


@option_group("settings", port_settings)
def watch_command(
    context: Context,
    settings: Settings,
    ports: Ports = None,
    replay: Annotated[Path | None, Option(metavar="FILE", help="Judge a recording.")] = None,
    demo: Annotated[bool, Option("--demo", help="Watch a simulated router turn hostile.")] = False,
    model: Annotated[Path | None, Option(metavar="FILE", help="By default the newest in models/.")] = None,
    target: Annotated[str | None, Option(metavar="NAME", help="cpu, cuda or tensorrt; by default the file's.")] = None,
    engine: EngineName = None,
    hop: Annotated[int | None, Option(min=1, metavar="SAMPLES", help="By default the window.")] = None,
    count: Annotated[int | None, Option(min=1, metavar="N", help="Stop after this many windows.")] = None,
    json: Json = False,
    alarms: Annotated[Path, Option(metavar="FOLDER", help="Where a port's alarms are saved.")] = Path("alarms"),
    mqtt: Annotated[str | None, Option(metavar="URL", help="Publish to mqtt[s]://[user@]host[/prefix].")] = None,
    metrics: Annotated[str | None, Option(metavar="[HOST:]PORT", help="Serve Prometheus metrics.")] = None,
) -> None:
    """Tell from a device's power draw whether it is compromised."""
    if context.invoked_subcommand:
        if ports or replay or demo or model or target or json:
            raise UserError(f"options go after the command, as in: powerrt {context.invoked_subcommand} --help")
        return
    if sum(map(bool, (ports, replay, demo))) != 1:
        raise UserError("name one source: --port PORT, --replay FILE or --demo; `powerrt ports` lists what is attached")
    detector = load(model or DEMO, target, engine=engine) if model or demo else load_newest(target, engine)
    watch = Watch(detector, hop, live=not replay)
    with ExitStack() as stack:
        outputs: list[Send] = [partial(save_capture, watch, alarms)] if ports else []
        if metrics:
            from runtime.outputs.prometheus import serve_metrics

            outputs.append(stack.enter_context(serve_metrics(watch, metrics)))
        if mqtt:
            from runtime.outputs.mqtt import publish_to

            outputs.append(stack.enter_context(publish_to(watch, mqtt, ports or [])))
        if replay:
            batches = read_replay(replay, settings, detector.card)
        else:
            batches = stack.enter_context(open_ports(ports, settings) if ports else open_demo())
        description = f"Model {detector.name}: {detector.card.describe()}; {detector.engine.description}"
        print(printable(description), file=sys.stderr)
        if sys.stdout.isatty() and not (json or replay):
            from runtime.outputs.live import live_view

            outputs.append(stack.enter_context(live_view(watch)))
        else:
            outputs.append(write_json if json else write_text)
        _send_events(watch, batches, outputs, count)


def _send_events(watch: Watch, batches: Iterable[Batch], outputs: list[Send], count: int | None) -> None:
    seen = 0
    try:
        for batch in until_stopped(batches):
            for event in watch.feed(batch):
                for send in outputs:
                    send(event)
                if isinstance(event, Verdict | Timing) and (seen := seen + 1) == count:
                    break
            sys.stdout.flush()
            if seen == count:
                break
        for send in outputs:
            send(watch.summary())
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has left, as `| head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
