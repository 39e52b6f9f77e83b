"""Common antibody targets, which panels name by CD number, by protein or by gene."""

import re
from functools import lru_cache

# Each entry is one target, normalized as by `normalize_antibody_name`.
_TARGETS = """
cd3 cd3e | cd8 cd8a | cd10 mme | cd11a itgal | cd11b itgam | cd11c itgax | cd13 anpep
cd16 fcgr3a | cd18 itgb2 | cd20 ms4a1 | cd21 cr2 | cd23 fcer2 | cd25 il2ra | cd26 dpp4
cd29 itgb1 | cd30 tnfrsf8 | cd31 pecam pecam1 | cd35 cr1 | cd39 entpd1 | cd41 itga2b | cd43 spn
cd45 ptprc | cd45r b220 | cd49a itga1 | cd49b itga2 | cd49d itga4 | cd49f itga6 | cd54 icam1
cd56 ncam ncam1 | cd61 itgb3 | cd62e sele | cd62l sell | cd62p selp | cd64 fcgr1a
cd66b ceacam8 | cd71 tfrc | cd73 nt5e | cd90 thy1 | cd94 klrd1 | cd95 fas | cd103 itgae
cd105 eng endoglin | cd106 vcam1 | cd107a lamp1 | cd115 csf1r | cd117 kit ckit | cd122 il2rb
cd123 il3ra | cd127 il7r il7ra il7ralpha | cd133 prom1 | cd134 ox40 tnfrsf4
cd137 41bb tnfrsf9 | cd138 sdc1 syndecan1 | cd140a pdgfra | cd140b pdgfrb | cd141 thbd
cd144 cdh5 vecadherin | cd146 mcam | cd152 ctla4 | cd154 cd40l cd40lg | cd155 pvr | cd161 klrb1
cd169 siglec1 | cd172a sirpa | cd183 cxcr3 | cd184 cxcr4 | cd185 cxcr5 | cd186 cxcr6
cd192 ccr2 | cd194 ccr4 | cd195 ccr5 | cd196 ccr6 | cd197 ccr7 | cd206 mrc1 | cd223 lag3
cd235a gypa | cd269 bcma tnfrsf17 | cd271 ngfr | cd273 pdl2 pdcd1lg2 | cd274 pdl1 b7h1
cd276 b7h3 | cd278 icos | cd279 pd1 pdcd1 | cd303 clec4c | cd304 nrp1 | cd309 kdr vegfr2
cd314 nkg2d klrk1 | cd324 cdh1 ecadherin | cd326 epcam | cd335 nkp46 ncr1 | cd340 her2 erbb2
cd357 gitr tnfrsf18 | cd366 tim3 havcr2 | cd370 clec9a | hladr hladra | ki67 mki67
pdpn podoplanin | vim vimentin | acta2 sma asma | gzmb granzymeb
"""
_ENTRIES = [entry.split() for entry in _TARGETS.replace("\n", "|").split("|")]
CANONICAL_NAMES = {name: names[0] for names in _ENTRIES for name in names}
# Names of antibodies that are not the symbol of a gene.
PROTEIN_NAME = re.compile(
    r"cd(3|8|1[0135-8]|2[01359]|3[0159]|4[135]|5[467]|6[14]|7[13]|9[045]|117|12[37]|138|206|326)"
    r"|cd(11|49|62|66|107|140|235)[a-p]|cd45r\w*|ki67|pd1|pdl[12]|hla(dr|abc)|a?sma|pan(ck|\w*keratin)"
    r"|(cyto)?keratin\w*|ck\d+|[en]cad(herin)?|vimentin|podoplanin|granzyme\w|collagen\w*|laminin"
    r"|fibronectin|b(eta)?catenin|histone\w*|tim3|her2|neun|iba1|b220|f480|ig[adegm]\w?|tcr[abgd]\w*"
)
ANTIBODY_AFFIX = re.compile(
    r"total[ _-]?seq|^(adt|prot|anti|hu)[._:-]|[._-](adt|[acgt]{10,})$", re.I
)
VENDOR_AFFIXES = re.compile(
    r"^((adt|prot|protein|ab|total[ _-]?seq[ _-]?[a-d]?)[_:-]|(hu|ms|rt|rat)+[._])"
    r"|^anti[ _-]((human|mouse|rat)[ _/-])*"
    r"|[ ._-]*(total[ _-]?seq[ ._-]?[a-d]?|recombinant)(?![a-z]).*|[ ._-](adt|prot|protein|pab)$"
    r"|[._-][acgt]{10,}$"
)
# CD4-1 is the first clone against CD4, and not CD41. CD45-RA and CD62-L are other targets.
CLONE = re.compile(r"(cd\d+[a-z]*\d*)[._ -](?!r?[a-z]$)(.+)")
CD_NUMBER = re.compile(r"(?<=[ _/])cd\d+[a-z]*$")
NON_TARGET_WORDS = {"", "human", "mouse", "rat", "isotype", "control", "ctrl"}
BRACKETS = re.compile(r"[()\[\]]")
GREEK_TO_LATIN = str.maketrans("\u03b1\u03b2\u03b3\u03b4\u03b5", "abgde")


def normalize_antibody_name(name: str) -> list[str]:
    """Return the keys of a lowercase `name`, the canonical one first."""
    name = VENDOR_AFFIXES.sub("", name.translate(GREEK_TO_LATIN)) or name
    parts = [part.strip(" _") for part in BRACKETS.split(name)]
    keys: list[str] = []
    for part in (*parts, *CD_NUMBER.findall(name)):
        clone = CLONE.fullmatch(part)
        keys += [f"{clone[1]}~{clone[2]}", clone[1]] if clone else [re.sub(r"[\W_]", "", part)]
    return [key for key in keys if key not in NON_TARGET_WORDS] or [name]


@lru_cache(maxsize=4096)
def is_protein_name(name: str) -> bool:
    """Return whether `name` can only be an antibody's, as "CD45" can and "CD4" cannot."""
    keys = normalize_antibody_name(name.casefold())
    return bool(ANTIBODY_AFFIX.search(name)) or any(map(PROTEIN_NAME.fullmatch, keys))


@lru_cache(maxsize=4096)
def is_antigen_name(name: str) -> bool:
    """Return whether `name` is that of a common target of antibodies, or of its gene."""
    keys = normalize_antibody_name(name.casefold())
    return is_protein_name(name) or any(k in CANONICAL_NAMES or re.match(r"cd\d", k) for k in keys)
