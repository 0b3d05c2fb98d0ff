"""`kgen bench`"""

from typing import Annotated

from typer import Option

from kgen.cli.options import DeviceOptions, Json, Pinned
from kgen.cli.output import duration, note, print_json, print_table, rate, ratio
from kgen.cli.peers import PEERS, load_peers
from kgen.cli.run import Record, Run, label
from kgen.cli.selection import Selection


def bench(
    selection: Selection,
    where: DeviceOptions,
    config: Pinned = None,
    peers: Annotated[
        str | None, Option(help=f"Comma-separated, from {', '.join(PEERS)}; or none. Default: all that are present.")
    ] = None,
    floor: Annotated[bool, Option(help="Also measure the device's copy bandwidth and large-matmul rate.")] = True,
    as_json: Json = False,
) -> None:
    """Check kgen's result, then time it by turns with other libraries on the same data. It never tunes."""
    from kgen.cli.ahead import worked_ahead
    from kgen.cli.contest import contest
    from kgen.cli.floors import Floors
    from kgen.cli.peers.peer import Sample

    stream = where.stream()
    entries = selection.entries(stream.device.target)
    present = load_peers(peers, stream)
    run, floors = Run("timing", len(entries)), Floors(stream)
    with run.interruptible():
        samples = worked_ahead(Sample.of, [entry.op for entry in entries], stream, quiet=True)
        for entry in entries:
            with run.problem(entry) as record:
                record |= contest(next(samples)(), stream, present, config, floors if floor else None)
    names = [name for name in present if any(name in record.get("peers", ()) for record in run.records)]
    totals, versions = _totals(run.records, names), {name: peer.version for name, peer in present.items()}
    has_floors = floor and bool(totals)
    if as_json:
        rates = {"copy_bytes_per_second": floors.bandwidth, "flops_per_second": floors.flop_rates} if has_floors else {}
        setting = {"device": stream.device.identity, "peers": versions, **rates}
        print_json({**setting, "problems": run.records, "totals": totals})
    else:
        print(f"Timed on {stream.device}" + "".join(f"; {versions[name]}" for name in names))
        _print_results(run.records, totals, names, has_floors)
        if has_floors:
            measured = {"a copy": f"{floors.bandwidth / 1e9:,.1f} GB/s"}
            measured |= {f"'{text}'": f"{flops / 1e9:,.1f} GFLOP/s" for text, flops in floors.flop_rates.items()}
            print(f"Floor is the time at the rate of {', or of '.join(f'{k} ({v})' for k, v in measured.items())}.")
        for name in present.keys() - names if peers else ():
            note(f"{name} has an equivalent of none of these problems")
    run.exit()


def _totals(records: list[Record], peers: list[str]) -> dict[str, Record]:
    """Over all problems, and over each op that has several."""
    timed = [record for record in records if "error" not in record]
    by_op = {op: [record for record in timed if record["op"] == op] for op in dict.fromkeys(r["op"] for r in timed)}
    groups = {op: group for op, group in by_op.items() if 1 < len(group) < len(timed)}
    return {name: _total(group, peers) for name, group in {**groups, "all": timed}.items() if group}


def _total(records: list[Record], peers: list[str]) -> Record:
    """A peer is compared on the problems that it ran."""
    keys = [key for key in ("seconds", "flops", "floor_seconds") if key in records[0]]
    total: Record = {key: sum(record["repeat"] * record[key] for record in records) for key in keys}
    total |= {"problems": len(records), "peers": {}}
    for name in peers:
        if shared := [record for record in records if name in record["peers"]]:
            theirs = sum(record["repeat"] * record["peers"][name]["seconds"] for record in shared)
            ours = sum(record["repeat"] * record["seconds"] for record in shared)
            total["peers"][name] = {"seconds": theirs, "ratio": theirs / ours, "problems": len(shared)}
    return total


def _print_results(records: list[Record], totals: dict[str, Record], peers: list[str], has_floors: bool) -> None:
    headers = ["Problem", "Config", ">kgen", ">GFLOP/s", ">Error", *([">Floor", ">Reached"] * has_floors)]
    headers += [header for name in peers for header in (f">{name}", ">Ratio", ">Error")]
    rows = ([label(r), "failed"] if "error" in r else [label(r), r["origin"], *_cells(r, peers)] for r in records)
    footer = (["Total" if op == "all" else f"Total of {op}", "", *_cells(t, peers)] for op, t in totals.items())
    print_table(headers, rows, footer if len(records) > 1 else ())
    print(
        "\nError is relative, in norm, to the float64 result." + " A ratio above 1 means kgen is faster." * bool(peers)
    )


def _cells(record: Record, peers: list[str]) -> list[str]:
    cells = [duration(record["seconds"]), rate(record["flops"], record["seconds"]), _accuracy(record)]
    if "floor_seconds" in record:
        cells += [duration(record["floor_seconds"]), f"{record['floor_seconds'] / record['seconds']:.0%}"]
    for name in peers:
        if peer := record["peers"].get(name):
            is_partial = peer.get("problems") != record.get("problems")
            share = f"{peer['problems']} of {record['problems']}" if is_partial else ""
            cells += [duration(peer["seconds"]), ratio(peer["ratio"], 1), _accuracy(peer) or share]
        else:
            cells += ["-", "", ""]
    return cells


def _accuracy(record: Record) -> str:
    return "" if record.get("relative_error") is None else f"{record['relative_error']:.1e}"
