"""Writes a large synthetic job as a run folder, as profiler traces, or as a timings table.

`traces` builds each event as a dict, for tests to alter. Millions of events need a template.
"""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from isal import igzip

from testkit.simulated.large import BOOT
from testkit.writers.run_folder import run_folder, sampled_run_folder

_EVENT = '{"ph":"X","cat":"%s","name":"%s","pid":%d,"tid":%d,"ts":%.3f,"dur":%.3f,"args":{%s}}'
_ANNOTATIONS = {"data": "enumerate(DataLoader)#", "optimizer": "Optimizer.step#SGD.step"}


def profiler_traces(job, folder):
    for rank in range(job.ranks):
        header = {
            "schemaVersion": 1,
            "traceName": "synthetic",
            "baseTimeNanoseconds": BOOT,
            "host_name": job.host(rank),
            "distributedInfo": {"rank": rank, "world_size": job.ranks},
        }
        events = ",\n".join(_events(list(job.actions(rank))))
        text = f'{json.dumps(header)[:-1]}, "traceEvents": [\n{events}]}}'
        (folder / f"rank{rank}.json.gz").write_bytes(igzip.compress(text.encode(), 1))


def _events(actions):
    def microseconds(start, end):
        return zip(((start - BOOT) / 1e3).tolist(), ((end - start) / 1e3).tolist(), strict=True)

    ends = actions[-1].end
    for step, span in enumerate(microseconds(np.append(actions[0].start[0], ends[:-1]), ends)):
        yield _EVENT % ("user_annotation", f"ProfilerStep#{step}", 9, 9, *span, "")
    for number, action in enumerate(actions):
        kernel, args = f"{action.name}_kernel", {}
        if action.group is not None:
            kernel = "ncclDevKernel_" + ("AllReduce" if action.peer is None else "SendRecv")
            members = list(action.members)
            args = {"Collective name": action.name, "dtype": "Byte", "In msg nelems": action.bytes}
            args["Process Group Name"] = action.group
            args["Process Group Ranks"] = str(members) if action.peer is None else "[]"
            args["Dst Rank" if action.name == "send" else "Src Rank"] = action.peer
        known = "".join(f",{json.dumps(name)}:{json.dumps(value)}" for name, value in args.items())
        for step, (start, length) in enumerate(microseconds(action.start, action.end)):
            link = f'"correlation":{step * len(actions) + number + 1}'
            if action.group is None:
                name = _ANNOTATIONS.get(action.name, action.name)
                yield _EVENT % ("user_annotation", name, 9, 9, start, length, "")
            if action.name != "data":
                seq = f',"Seq":{step}' * (action.group is not None)
                stream = 7 if action.group is None else 20 + number
                yield _EVENT % ("cuda_runtime", "cudaLaunchKernel", 9, 9, start + 1, 1, link)
                yield _EVENT % (
                    "kernel",
                    kernel,
                    0,
                    stream,
                    start + 3,
                    length - 3,
                    link + known + seq,
                )


def timings_table(job, folder):
    text = pa.dictionary(pa.int32(), pa.string())
    schema = pa.schema(
        {
            **dict.fromkeys(("rank", "step", "peer", "bytes"), pa.int64()),
            **dict.fromkeys(("name", "kind", "group", "host"), text),
            **dict.fromkeys(("start_s", "duration_s"), pa.float64()),
        }
    )
    with pq.ParquetWriter(folder / "synthetic.parquet", schema) as writer:
        for rank in range(job.ranks):
            actions = list(job.actions(rank))
            kinds = [
                "compute" if a.group is None else "collective" if a.peer is None else a.name
                for a in actions
            ]
            once = {
                name: [getattr(action, name) for action in actions]
                for name in ("peer", "bytes", "name", "group")
            }
            once |= {
                "kind": kinds,
                "rank": [rank] * len(kinds),
                "host": [job.host(rank)] * len(kinds),
            }
            which = np.tile(np.arange(len(actions)), job.steps)
            cells = {n: pa.array(v, schema.field(n).type).take(which) for n, v in once.items()}
            start, end = (np.stack([a[at] for a in actions], axis=1).ravel() for at in (1, 2))
            cells["step"] = np.repeat(np.arange(job.steps), len(actions))
            cells["start_s"], cells["duration_s"] = (start - BOOT) / 1e9, (end - start) / 1e9
            writer.write_table(pa.table(cells, schema))


WRITERS = {
    "run": run_folder,
    "sampled": sampled_run_folder,
    "traces": profiler_traces,
    "timings": timings_table,
}
