"""Which member of a mixture led when."""

import numpy as np
from matplotlib.axes import Axes

from hpregret.core.forecaster import learn
from hpregret.families import Autoregression, BackOffTree, BaseFamily, ContextTree, Family, Markov, Mixture
from hpregret.online import Run
from hpregret.plots.style import legend, prepared, text, time_axis

_MOST_MEMBERS, _MOST_POINTS = 12, 300


def members(run: Run, ax: Axes | None = None) -> Axes:
    """The weight of each member of a mixture over time. Where one that forgets takes the lead, the law has changed.

    The run's rounds are learned again, since it keeps only the last weights.

    Args:
        run: A run of a `Mixture`, such as `adaptive`.
        ax: The matplotlib axes to draw on, and to return. By default it makes some.

    >>> import hpregret as hp
    >>> hp.plot.members(hp.predict(hp.adaptive(2), [0] * 50 + [1] * 50)).get_title("left")
    'Which member led when'
    """
    run = run.in_time_order
    if not isinstance(run.family, Mixture) or run.stream is None:
        raise ValueError("This run's model is not a mixture, so it has no members.")
    forecaster, weights, size = run.stream.afresh(), [], -(-len(run) // _MOST_POINTS)
    forecaster.expect(run.rounds)
    for stretch in run.rounds.in_turn().in_blocks(size):
        learn(forecaster, stretch)
        weights.append(forecaster.member_weights())
    table, names = np.transpose(weights), [_name(member, number) for number, member in enumerate(run.family.leaves)]
    kept = np.sort(np.argsort(-table.mean(axis=1) - table.max(axis=1) / 10, kind="stable")[:_MOST_MEMBERS])
    part = f", the {len(kept)} weightiest of {len(names)}" if len(kept) < len(names) else ""
    ax = prepared(ax, f"Which member led when{part}", "", "")
    time = time_axis(run, ax, np.minimum(np.arange(1, len(weights) + 1) * size, len(run)) - 1)
    mesh = ax.pcolormesh(time, np.arange(len(kept)), table[kept], cmap="Blues", vmin=0, vmax=1, shading="nearest")
    ax.plot(time, table[kept].argmax(axis=0), "k.", markersize=2.5, label="the leader")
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
        case Family():
            return text(getattr(member.model, "__name__", "model"))
        case _:
            return f"member {number}"
    given = getattr(member, "given", None)
    return (
        name
        + f", forgets ({member.discount:g})" * (member.discount < 1)
        + ", robust" * getattr(member, "robust", False)
        + ", paced" * getattr(member, "paced", False)
        + ("" if given is None else f", given {text(given)}")
    )
