"""The keys that put a real system's numbers on the links: a downlink that takes time, and the rates of 5G NR."""

from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from fadeline.access.cohort import Cohort
from fadeline.arrays import Floats
from fadeline.keys import Hertz, KeyGroup, OutsideIdentity, Positive, Watts
from fadeline.part import Part
from fadeline.radio.link import Link
from fadeline.radio.nr import checked_spacing
from fadeline.traits import Trait


class Downlink(KeyGroup):
    bandwidth_hz: Hertz | None = Field(None, alias="bandwidth")
    share: OutsideIdentity[Annotated[Positive, Field(le=1)] | None] = None
    """Of network.bandwidth, in place of a bandwidth of its own. A run's identity has the bandwidth that follows."""
    power_w: Watts | None = Field(None, alias="power")


def download_s(downlink: Downlink, uplink: Link, compression: float, cohort: Cohort) -> Floats:
    """L / (B log2(1 + SNR / gap)) in seconds, as [clients], for the model's L bits before any encoding.

    The SNR is the client's mean on the uplink, times the downlink's power over the client's. Without a downlink, zero.
    """
    if downlink.bandwidth_hz is None or downlink.power_w is None:
        return np.zeros(len(cohort.clients))
    link = Link(uplink.snr_bandwidth_hz, uplink.gap, uplink.max_efficiency)
    snr = cohort.fading.mean_snr * downlink.power_w / cohort.max_power_w
    return link.upload_s(cohort.payload_bits / compression, downlink.bandwidth_hz, snr)


class Nr(KeyGroup):
    spacing_hz: Annotated[Hertz, AfterValidator(checked_spacing)] | None = Field(None, alias="spacing")
    uplink_share: Annotated[Positive, Field(le=1)] = 1.0


NR = Part(
    "nr.spacing",
    "",
    None,
    traits=(Trait.WHOLE_BLOCKS,),
    refuses={Trait.NEEDS_SHANNON: "The method of {other} rests on Shannon's rates, so it cannot be used with {part}."},
)
"""It is in a run whenever the key has a value."""
