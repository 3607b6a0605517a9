"""Warnings of hooks and limits that do not do what the user may think."""

from collections.abc import Iterator, Sequence

from fadeline.aggregation.states import INCLUSION_PROBABILITY
from fadeline.scenario.length import Length
from fadeline.scenario.run_spec import RunSpec
from fadeline.scenario.schema import Scenario
from fadeline.store.state import RunState
from fadeline.traits import Trait
from fadeline.units import TIME


def before_playing(runs: Sequence[RunSpec]) -> Iterator[str]:
    """For the runs of one scenario under several schemes."""
    network, traits = runs[0].scenario.network, {trait for run in runs for trait in run.traits}
    if Trait.SETS_WEIGHTS in traits and Trait.READS_WEIGHTS not in traits:
        yield "network.weighting has no effect: these schemes ignore weights. icsi-optimal and timeshare use them."
    if Trait.PROBES_SCHEME in traits and (network.quorum or 0) > network.per_round:
        yield f"network.quorum is {network.quorum}, but only {network.per_round} are selected, so it means all of them."
    if Trait.HAS_SURFACE in traits and Trait.SETS_PHASES not in traits:
        yield "ris.elements has no effect on schemes that set no phases. icsi-surface and aircomp-optimal set them."
    scenario = runs[0].scenario
    mode, radio = runs[0].hooks.get("radio.access"), scenario.radio
    texts = [mode.source, *(text for _, text in mode.siblings)] if mode else []
    is_read = any(name in text for text in texts for name in (b"spectral_efficiency", b"link"))
    if mode and (radio.shannon_gap_db or radio.max_efficiency) and not is_read:
        yield (
            f"radio.shannon_gap_db and radio.max_efficiency have no effect on the rates of {radio.access}, though they "
            "lower those of our access modes. Use channel.spectral_efficiency(sinr) in place of log2(1 + sinr)."
        )


def after_playing(scenario: Scenario, state: RunState, name: str) -> Iterator[str]:
    length = Length(scenario.rounds, scenario.time_budget_s)
    next_s = 0.0 if Trait.VARIES_LENGTH in scenario.traits else scenario.network.deadline_s
    cut_short = state.elapsed_s and state.next_round_ends_s is None and not length.is_past(state.elapsed_s + next_s)
    if length.time_budget_s and cut_short:
        budget = TIME.show(length.time_budget_s)
        yield f"The limit of {length.rounds} rounds came before the time_budget of {budget}. Raise rounds to use it."
    if INCLUSION_PROBABILITY in state.server:
        probabilities = state.server[INCLUSION_PROBABILITY] * scenario.network.clients / scenario.network.per_round
        never, clipped = int((probabilities == 0).sum()), int((probabilities < scenario.server.min_chance).sum())
        if clipped:
            yield (
                f"In {name}, {never} of {len(probabilities)} clients never got through in the pilot, and "
                f"{clipped - never} more fell below server.min_chance. Horvitz-Thompson cannot correct for a client "
                "who is never served, and corrects the others only in part."
            )
