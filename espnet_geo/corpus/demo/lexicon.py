"""Dutch words of one syllable, rich in minimal pairs, and how espeak-ng says them."""

import re
from typing import NamedTuple

_SPELLINGS = """
    bad bed bit bod baat beet biet boot bijt buit bout boet pad pet pit pot put poot
    pal pil pol paal pool pijl poel peul bal bel bil bol bul baal boel bijl buil beul
    rat red rit rot raad reed riet rood rijd ruit roet lat let lid lot laat leed lied lood luid
    mat met mot maat meet moot mijt moed mout had hut haat heet hoed hout huid
    gat god gaat giet goot goed goud geit at eet oud uit kil kaal keel kiel kool koel kuil
    zat zet zit zot ziet zoet zout zuid zaad val vel vol vul vaal veel viel voel vijl vuil
    wal wel wil wol wiel dak dek dik dok dook doek dijk duik deuk dag deeg
    lak lek lik lok leek look lijk luik leuk lach leg lig laag leeg lieg loog
    rek rok ruk raak rook rijk ruik reuk rug rog ruig bak bek bok buk beek boek buik beuk boog buig
    zak ziek zoek zag zeg maar meer mier moer muur daar dier door duur deur
    vaar veer vier voor voer vuur haar heer hier hoor huur gaar gier goor geur guur eer oor uur
    zin zon zien zoon zoen zijn man men min maan meen mijn ban ben bon baan been boon
    haan gaan aan heen geen hek gek hok gok heel geel hal gal al haas gaas aas hijs ijs
    kas kus kaas kies koos kous keus vis vos vaas vies mes mis mos mus mees moes muis
    las les los lus lees lies loos luis ras roos reis ruis reus roes bas bes bos bus baas boos buis
    kap kip kop kaap koop raap reep riep roep rijp lap lip liep loop loep
    schat schot schiet schoot schip schop schep tak tik tal tel til tol
"""

# Spelling to espeak-ng's Dutch phonemes, where the two differ. The dialects add a uvular r (rh),
# a glottal stop ('), tj, sj and the last three vowels.
_ONSETS = {"g": "Q", "sch": "sx", "w": "v#", "rh": 'Q"'}
_VOWELS = {
    "a": "A", "e": "E", "i": "I", "o": "O", "u": "8",
    "aa": "a:", "ee": "e:", "ie": "i", "oo": "o:", "uu": "y", "oe": "u", "eu": "Y:",
    "ij": "EI", "ui": "Wy", "ou": "VU", "ieë": "i@", "ao": "O:", "oi": "OI",
}  # fmt: skip
_CODAS = {"ch": "x", "rh": 'Q"', "'": "?", "tj": "tS", "sj": "S"}
_HOMOPHONES = {"ei": "ij", "d": "t", "g": "ch"}


class Syllable(NamedTuple):
    """A word's sounds, each under one Dutch spelling."""

    onset: str
    vowel: str
    coda: str

    def phonemes(self) -> str:
        onset, coda = _ONSETS.get(self.onset, self.onset), _CODAS.get(self.coda, self.coda)
        return f"{onset}'{_VOWELS[self.vowel]}{coda}"


def _sounds(spelling: str) -> Syllable:
    onset, vowel, coda = re.split("(ij|[aeiou]+)", spelling)
    return Syllable(onset, _HOMOPHONES.get(vowel, vowel), _HOMOPHONES.get(coda, coda))


LEXICON = {spelling: _sounds(spelling) for spelling in _SPELLINGS.split()}
