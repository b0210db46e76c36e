from __future__ import annotations

from tracecorr.cli import answer, options


def stacks(run: options.Running, as_json: options.Json = False) -> None:
    """Say where each rank of a running job is now, the odd one first."""
    answer.prepare_libraries()
    from tracecorr.analysis.measures.whereabouts import whereabouts
    from tracecorr.monitor import asking
    from tracecorr.reports.whereabouts import lines
    from tracecorr_collectors.agent.stack_samples import LATEST_S

    answers = asking.Asker(run).everyone(stacks=True)
    glimpses = [own for each in answers for own in each.glimpses()]
    found = whereabouts(glimpses, asking.world_size(answers), LATEST_S)
    if as_json:
        answer.print_json(found)
    else:
        print(*lines(found, not any(each.stack_hz for each in answers)), sep="\n")
