"""Gathers the commands of `powerrt`."""

from firmware_bridge.cli import new_app
from runtime.cli import bench, calibrate, history, info, record, watch

app = new_app()
app.callback(invoke_without_command=True)(watch.watch_command)
app.command("record")(record.record_command)
app.command("ports")(record.ports_command)
app.command("alarms")(history.alarms_command)
app.command("review")(history.review_command)
app.command("update")(history.update_command)
app.command("forget")(history.forget_command)
app.command("calibrate")(calibrate.calibrate_command)
app.command("info")(info.info_command)
app.command("bench")(bench.bench_command)
