"""Which member of a mixture led when."""

import numpy as np
from matplotlib.axes import Axes

from hpregret.core.forecaster import learn
from hpregret.families import Adaptive, Autoregression, BackOffTree, BaseFamily, ContextTree, Family, Markov, Mixture
from hpregret.numeric.forecaster import Smoothing
from hpregret.online import Run
from hpregret.plots.style import latest, legend, prepared, text, time_axis
from hpregret.sequences.inputs import Label

_MOST_MEMBERS, _MOST_POINTS = 12, 300


def members(run: Run, ax: Axes | None = None, *, group: Label = None) -> Axes:
    """The weight of each member of a mixture over time. Where one that forgets takes the lead, the law has changed.

    The run's rounds are learned again, since it keeps only the last weights. The default for numbers has weights for
    each group, and its many members are drawn by their sorts.

    Args:
        run: A run of `adaptive`, or of a `Mixture`.
        ax: The matplotlib axes to draw on, and to return. By default it makes some.
        group: For the default for numbers, which group to draw. By default it is the last round's.

    >>> import hpregret as hp
    >>> hp.plot.members(hp.predict(hp.adaptive(2), [0] * 50 + [1] * 50)).get_title("left")
    'Which member led when'
    """
    run = run.in_time_order
    if not isinstance(run.family, Mixture | Adaptive) or run.stream is None:
        raise ValueError("This run's model is not a mixture, so it has no members.")
    rounds, which = latest(run, group, None) if isinstance(run.family, Adaptive) else (np.arange(len(run)), "")
    size, forecaster = -(-len(rounds) // _MOST_POINTS), run.stream.afresh()
    ends = np.minimum(np.arange(size, len(rounds) + size, size), len(rounds)) - 1
    if isinstance(forecaster, Smoothing):
        by_sort = forecaster.weights_by_sort(run.rounds[rounds])
        names, table = [*by_sort], np.nan_to_num([*by_sort.values()])[:, ends]
    else:
        assert isinstance(run.family, Mixture)
        forecaster.expect(run.rounds)
        weights = []
        for stretch in run.rounds.in_turn().in_blocks(size):
            learn(forecaster, stretch)
            weights.append(forecaster.member_weights())
        names, table = [_name(x, n) for n, x in enumerate(run.family.leaves)], np.transpose(weights)
    kept = np.sort(np.argsort(-table.mean(axis=1) - table.max(axis=1) / 10, kind="stable")[:_MOST_MEMBERS])
    part = f", the {len(kept)} weightiest of {len(names)}" if len(kept) < len(names) else ""
    ax = prepared(ax, f"Which member led when{which.replace(' of ', ' in ', 1)}{part}", "", "")
    time = time_axis(run, ax, rounds[ends])
    mesh = ax.pcolormesh(time, np.arange(len(kept)), table[kept], cmap="Blues", vmin=0, vmax=1, shading="nearest")
    has_leader = table.any(axis=0)
    ax.plot(
        np.asarray(time)[has_leader], table[kept].argmax(axis=0)[has_leader], "k.", markersize=2.5, label="the leader"
    )
    ax.set_yticks(np.arange(len(kept)), [names[number] for number in kept], fontsize="small")
    ax.invert_yaxis()
    ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.02, 0.8)), label="weight")
    legend(ax)
    return ax


def _name(member: BaseFamily, number: int) -> str:
    match member:
        case Autoregression(period=None) | Markov():
            name = f"order {member.order}"
        case Autoregression():
            name = f"{member.season} season of {member.period}"
        case BackOffTree():
            name = "back-off" + ", with exclusion" * member.exclusion
        case ContextTree():
            name = f"tree, α = {member.concentration:.2g}"
        case Adaptive():
            return "the default for numbers"
        case Family():
            return text(getattr(member.model, "__name__", "model"))
        case _:
            return f"member {number}"
    given = getattr(member, "given", None)
    return (
        name
        + f", forgets ({member.discount:g})" * (member.discount < 1)
        + ("" if given is None else f", given {text(given)}")
    )
