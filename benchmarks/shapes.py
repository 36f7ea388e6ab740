"""What an input's width and format cost, an import's scratch space, and how near `--tile-size` comes."""

import shutil

import pyarrow.parquet as pq

from benchmarks.measure import HATS, folder_bytes, measured
from benchmarks.setting import Setting, duration, heading, megabytes, row, verdict

#: Each workload, with the one that it is held against and the most time that a byte may take beside it.
_PAIRS = {"wide": ("parquet", 1.5), "ipac": ("csv", 2)}
CASES = (*_PAIRS, "scratch", "tile-size")


def _per_byte(setting: Setting) -> None:
    heading("Input", "Size", "Time", "Beside", "Size", "Time", "Time for a byte")
    output = setting.place() / "shapes"
    for name, (usual, goal) in _PAIRS.items():
        if setting.wants(name):
            cells, paces = [], []
            for inputs in map(setting.inputs, (name, usual)):
                seconds, nbytes = setting.imported(inputs, output).seconds, folder_bytes(inputs)
                cells += [f"`{inputs.name}`", megabytes(nbytes), duration(seconds)]
                paces.append(seconds / nbytes)
            row(*cells, f"{paces[0] / paces[1]:.2f}x{verdict(f'{goal}x', paces[0] <= goal * paces[1])}")
            shutil.rmtree(output)


def _scratch(setting: Setting) -> None:
    heading("`parquet`", "Time", "Peak scratch", "For a byte of Arrow data")
    inputs, place = setting.inputs("parquet"), setting.place() / "shapes"
    tables = map(pq.read_table, inputs.iterdir())
    nbytes = sum(table.nbytes + 8 * len(table) for table in tables)  # with `_healpix_29`
    for flags in [(), ("--memory", "2GB"), ("--memory", "500MB")]:
        shutil.rmtree(place, ignore_errors=True)
        command = ("import", inputs, "--output", place / "sky", "--tmp-dir", place / "scratch", *flags)
        run = measured(HATS, *command, watched=place / "scratch")
        share = run.peak_scratch / nbytes
        title = f"`{' '.join(flags)}`" if flags else "by default"
        row(
            title,
            duration(run.seconds),
            megabytes(run.peak_scratch),
            f"{share:.2f}{verdict('0.6', share <= 0.6)}",
        )
    shutil.rmtree(place)


def _tile_size(setting: Setting) -> None:
    heading("Input", "`--tile-size`", "Tiles", "The largest")
    output = setting.place() / "shapes"
    for name, wanted in [("parquet", 20e6), ("wide", 100e6)]:
        setting.imported(setting.inputs(name), output, "--tile-size", int(wanted * setting.scale), repeats=1)
        sizes = [file.stat().st_size for file in output.glob("dataset/*/*/*.parquet")]
        row(f"`{name}`", megabytes(wanted * setting.scale), len(sizes), megabytes(max(sizes)))
    shutil.rmtree(output)


def run(setting: Setting) -> None:
    if any(map(setting.wants, _PAIRS)):
        _per_byte(setting)
    if setting.wants("scratch"):
        _scratch(setting)
    if setting.wants("tile-size"):
        _tile_size(setting)
