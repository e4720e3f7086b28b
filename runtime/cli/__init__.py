"""The `powerrt` command."""

import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from firmware_bridge import stream
from firmware_bridge.cli import Column, Json, Rate, Unit, new_app, run_app
from firmware_bridge.errors import UserError
from firmware_bridge.files.recorder import record
from firmware_bridge.ports import Settings, list_ports, open_ports
from runtime.cli.sources import log_gaps, open_demo, open_replay, until_stopped
from runtime.events import Timing, Verdict
from runtime.model import DEMO, load, load_newest
from runtime.outputs import Send
from runtime.outputs.lines import printable, write_json, write_text
from runtime.watch import Watch

app = new_app()

Ports = Annotated[
    list[str] | None,
    typer.Option("--port", metavar="PORT", help="A serial port, pyserial URL or mqtt:// topic. It can be repeated."),
]
Protocol = Annotated[str | None, typer.Option(metavar="NAME", help="The monitor's protocol; by default, recognised.")]
Baud = Annotated[int | None, typer.Option(metavar="N", help="By default the protocol's own; 115200 for lines.")]
Volts = Annotated[float | None, typer.Option(metavar="V", help="The supply voltage, which turns current into power.")]
Supply = Annotated[str | None, typer.Option(metavar="MODE", help="PPK2: switch the device on, as source or ampere.")]
Scale = Annotated[float | None, typer.Option(metavar="X", help="A factor that corrects the monitor's readings.")]
Dtr = Annotated[bool | None, typer.Option(help="--no-dtr holds DTR and RTS low, for boards that reset on them.")]
Target = Annotated[str | None, typer.Option(metavar="NAME", help="cpu, cuda or tensorrt; by default the file's own.")]


@app.callback(invoke_without_command=True)
def watch(
    context: typer.Context,
    ports: Ports = None,
    replay: Annotated[Path | None, typer.Option(metavar="FILE", help="Judge a recording.")] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Watch a simulated router turn hostile.")] = False,
    model: Annotated[Path | None, typer.Option(metavar="FILE", help="By default the newest in models/.")] = None,
    target: Target = None,
    hop: Annotated[int | None, typer.Option(min=1, metavar="SAMPLES", help="By default the window.")] = None,
    count: Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after this many windows.")] = None,
    json: Json = False,
    protocol: Protocol = None,
    baud: Baud = None,
    rate: Rate = None,
    column: Column = None,
    unit: Unit = None,
    volts: Volts = None,
    supply: Supply = None,
    scale: Scale = None,
    dtr: Dtr = None,
    alarms: Annotated[Path, typer.Option(metavar="FOLDER", help="Where a port's alarms are saved.")] = Path("alarms"),
    mqtt: Annotated[str | None, typer.Option(metavar="URL", help="Publish to mqtt[s]://[user@]host[/prefix].")] = None,
    metrics: Annotated[str | None, typer.Option(metavar="[HOST:]PORT", help="Serve Prometheus metrics.")] = None,
) -> None:
    """Tell from a device's power draw whether it is compromised."""
    if context.invoked_subcommand:
        if ports or replay or demo or model or target or json:
            raise UserError(f"options go after the command, as in: powerrt {context.invoked_subcommand} --help")
        return
    if bool(ports) + bool(replay) + demo != 1:
        raise UserError("name one source: --port PORT, --replay FILE or --demo; `powerrt ports` lists what is attached")
    settings = Settings(protocol, baud, rate, column, unit, volts, supply, scale, dtr)
    detector = load(model or DEMO, target) if model or demo else load_newest(target)
    watcher = Watch(detector, hop, alarms if ports else None)
    with ExitStack() as stack:
        outputs = _remote_outputs(stack, mqtt, metrics, ports or [])
        source = (
            open_replay(replay, settings, detector.card)
            if replay
            else open_demo()
            if demo
            else open_ports(ports or [], settings)
        )
        batches = stack.enter_context(source)
        print(
            printable(f"Model {detector.name}: {detector.card.describe()}; {detector.engine.description}"),
            file=sys.stderr,
        )
        if sys.stdout.isatty() and not (json or replay):
            from runtime.outputs.live import live_view

            outputs.append(stack.enter_context(live_view(watcher)))
        else:
            outputs.append(write_json if json else write_text)
        _pump(watcher, batches, outputs, count)


@app.command("record")
def record_command(
    label: Annotated[str, typer.Option(metavar="NAME", help="What the device is doing, such as normal.")],
    ports: Ports = None,
    seconds: Annotated[float | None, typer.Option(metavar="N", help="By default, until Ctrl-C.")] = None,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The folder that --data will read.")] = Path("recordings"),
    protocol: Protocol = None,
    baud: Baud = None,
    rate: Rate = None,
    column: Column = None,
    unit: Unit = None,
    volts: Volts = None,
    supply: Supply = None,
    scale: Scale = None,
    dtr: Dtr = None,
) -> None:
    """Record a monitor, for training or replay."""
    with open_ports(ports or [], Settings(protocol, baud, rate, column, unit, volts, supply, scale, dtr)) as batches:
        print(printable(f"Recording {label!r}; Ctrl-C ends it."), file=sys.stderr)
        paths = record(log_gaps(until_stopped(batches)), label, out, seconds, len(set(ports or [])))
    if not paths:
        raise UserError("no samples came, so nothing was recorded; check the monitor, --baud and --protocol")
    print(*paths, sep="\n")


@app.command("ports")
def ports_command() -> None:
    """List the serial ports that are attached."""
    for port in (found := list_ports()):
        print(printable(f"{port.device:<16} {port.usb_id:<10} {port.description}".rstrip()))
    if not found:
        print("No serial ports are attached. `python -m firmware_bridge` makes a virtual one.", file=sys.stderr)


@app.command("bench")
def bench_command(
    files: Annotated[list[Path] | None, typer.Argument(metavar="FILE...", help="By default, all in models/.")] = None,
    target: Annotated[str | None, typer.Option(metavar="NAME", help="By default, each that runs here.")] = None,
    seconds: Annotated[float, typer.Option(min=0.01, metavar="N", help="How long each timing runs.")] = 0.5,
    meter: Annotated[str | None, typer.Option(metavar="PORT", help="A monitor on this machine's own supply.")] = None,
    protocol: Protocol = None,
    baud: Baud = None,
    rate: Rate = None,
    column: Column = None,
    unit: Unit = None,
    volts: Volts = None,
    json: Json = False,
) -> None:
    """Measure latency, throughput, memory and energy on this machine."""
    from runtime.profiling.profile import report

    report(files or [], target, seconds, meter, Settings(protocol, baud, rate, column, unit, volts), json)


def _pump(watcher: Watch, batches: Iterable[stream.Batch], outputs: list[Send], count: int | None) -> None:
    seen = 0
    try:
        for batch in until_stopped(batches):
            for event in watcher.feed(batch):
                for send in outputs:
                    send(event)
                seen += isinstance(event, Verdict | Timing)
                if seen == count:
                    break
            sys.stdout.flush()
            if seen == count:
                break
        for send in outputs:
            send(watcher.summary())
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _remote_outputs(stack: ExitStack, mqtt: str | None, metrics: str | None, ports: list[str]) -> list[Send]:
    outputs = []
    if metrics:
        from runtime.outputs.prometheus import serve_metrics

        outputs.append(stack.enter_context(serve_metrics(metrics)))
    if mqtt:
        from runtime.outputs.mqtt import publish_to

        outputs.append(stack.enter_context(publish_to(mqtt, ports)))
    return outputs


def main() -> None:
    with suppress(KeyboardInterrupt):
        run_app(app)
