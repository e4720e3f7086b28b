"""`powerrt` with no command: it joins the sources, their models and the outputs."""

import gc
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from firmware_bridge import Settings, UserError
from firmware_bridge.cli import option_group, refuse_options
from firmware_bridge.ports import open_ports, public_name
from firmware_bridge.text import valid_unicode
from runtime.cli.options import FILE_OPTIONS, PORT_OPTIONS, ConfigFile, EngineName, Ports, port_settings
from runtime.cli.sources import read_replay
from runtime.cli.watch.demo import open_demo, open_demo_home
from runtime.cli.watch.outputs import OutputOptions, output_options, send_events
from runtime.guard import Guard
from runtime.guard.config import CONFIG, DeviceConfig, checked, parse_duration, read_config
from runtime.model import DEMO, Model, load, load_newest
from runtime.watch import Watch

DEVICE_OPTIONS = ("model", "learn", "false_alarms", "target", "engine", "hop")
HISTORY_OPTIONS = ("alarms", "max_mb", "web")


@option_group("settings", port_settings)
@option_group("outputs", output_options)
def watch_command(
    context: Context,
    settings: Settings,
    outputs: OutputOptions,
    ports: Ports = None,
    config: ConfigFile = None,
    replay: Annotated[list[Path] | None, Option(metavar="FILE", help="Judge a recording. Repeatable.")] = None,
    demo: Annotated[bool, Option("--demo", help="Watch a simulated router turn hostile.")] = False,
    model: Annotated[
        list[Path] | None, Option(metavar="FILE", help="One for all sources, or one each, in order.")
    ] = None,
    learn: Annotated[str | None, Option(metavar="TIME", help="Learn what is normal for this long, such as 1h.")] = None,
    false_alarms: Annotated[float | None, Option(min=1e-6, metavar="N", help="With --learn: per day.")] = None,
    target: Annotated[str | None, Option(metavar="NAME", help="cpu, cuda or tensorrt; by default the file's.")] = None,
    engine: EngineName = None,
    hop: Annotated[int | None, Option(min=1, metavar="SAMPLES", help="By default the model's own.")] = None,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """Tell from a device's power draw whether it is compromised."""
    gc.freeze()  # Every command passes here. What the imports made lives on, so the collector can skip it.
    gc.enable()
    if context.invoked_subcommand:
        return
    if version:
        from importlib import metadata  # It would slow every start.

        print(f"powerrt {metadata.version('powerrt')}")
        return
    config = config or (CONFIG if CONFIG.exists() and not (ports or replay or demo) else None)
    if sum(map(bool, (ports, config, replay, demo))) != 1:
        sources = "--port PORT, --config FILE, --replay FILE or --demo"
        raise UserError(f"name one source: {sources}; `powerrt ports` lists what is attached")
    if not learn:
        refuse_options(context, ["false_alarms"], "without --learn")
    with ExitStack() as stack:
        if config:
            refuse_options(context, FILE_OPTIONS + PORT_OPTIONS + DEVICE_OPTIONS, f"on the devices of {config}")
            devices, stated = read_config(config, port_settings)
            _guard(stack, devices, config.parent, outputs.with_defaults(stated, config.parent), tolerant=True)
        elif ports:
            if learn and model:
                raise UserError("--learn makes a model, and --model names one; give one of them")
            own = parse_duration(learn) if learn else None, false_alarms, target, engine, hop
            pairs = zip(ports, _one_each(model, len(ports)), strict=True)
            devices = [checked(DeviceConfig(public_name(port), port, settings, file, *own)) for port, file in pairs]
            _guard(stack, devices, Path(), outputs)
        elif demo and outputs.web:
            refuse_options(context, (*FILE_OPTIONS, *PORT_OPTIONS, *DEVICE_OPTIONS, "alarms"), "on the demo's page")
            _guard(stack, *stack.enter_context(open_demo_home()), outputs)
        else:
            unused = [*PORT_OPTIONS, *HISTORY_OPTIONS, "learn", *(FILE_OPTIONS if demo else ())]
            refuse_options(context, unused, "on the demo" if demo else "on a replay, only on a port")
            paths = _one_each(model or ([DEMO] if demo else None), len(replay or [demo]))
            loaded = {p: load(p, target, engine=engine) if p else load_newest(target, engine) for p in set(paths)}
            _judge(stack, replay, [loaded[path] for path in paths], settings, hop, outputs)


def _one_each(paths: list[Path] | None, sources: int) -> list[Path | None]:
    """Return the model file of each source, or None for the default."""
    if paths and len(paths) not in (1, sources):
        raise UserError(f"{len(paths)} models are given for {sources} sources; give one --model for all, or one each")
    return [paths[number % len(paths)] if paths else None for number in range(sources)]


def _guard(
    stack: ExitStack, devices: list[DeviceConfig], home: Path, outputs: OutputOptions, tolerant: bool = False
) -> None:
    """Watch live ports, with a history. If `tolerant`, what fails for a device makes it blind, and is no error."""
    guard = Guard(devices, home, Watch(), tolerant)
    ports, settings = [each.port for each in devices], [each.settings for each in devices]
    batches = stack.enter_context(open_ports(ports, settings, tolerant, meanwhile=guard.preload))
    guard.start(outputs.alarms or home / "alarms", outputs.max_mb)
    stack.enter_context(closing(guard))
    send_events(guard.watch, batches, outputs, guard)


def _judge(
    stack: ExitStack,
    replay: list[Path] | None,
    models: list[Model],
    settings: Settings,
    hop: int | None,
    outputs: OutputOptions,
) -> None:
    """Watch recordings, or else the demo."""
    if not replay:
        name, batches = stack.enter_context(open_demo())
        names = [name]
    elif len(set(replay)) < len(replay):
        raise UserError("the same file is given to --replay twice; name each once")
    else:
        replays = [read_replay(path, settings, model.card, hop) for path, model in zip(replay, models, strict=True)]
        names, batches = [valid_unicode(path) for path in replay], chain(*replays)
    watch = Watch(hop=hop, live=not replay)
    for name, model in zip(names, models, strict=True):
        watch.add(name, model)
    send_events(watch, batches, outputs)
