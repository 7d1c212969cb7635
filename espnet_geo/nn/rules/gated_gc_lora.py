"""GC-LoRA with GLoRIA's gates on its rank channels. It is in neither paper."""

from espnet_geo.nn.place_gate import PlaceGated
from espnet_geo.nn.rules.gc_lora import GcLora


class GatedGcLora(PlaceGated, GcLora):
    pass
