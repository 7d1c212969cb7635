"""The kinds of adapter, one a file."""

from espnet_geo.nn.low_rank import LowRank
from espnet_geo.nn.rules.gloria import Gloria
from espnet_geo.nn.rules.lora import Lora

RULES: dict[str, type[LowRank]] = {"lora": Lora, "gloria": Gloria}
