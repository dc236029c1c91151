"""The differential test: the same random commands go to Mayfly and to Redis, which must agree.

Each file in families/ is a family, and may define:

    COMMANDS     {"GET": lambda draw: [draw.key()]}: a generator of each command's arguments. The
                 name may be two words. Now and then the engine spoils the arguments: it drops, adds
                 or replaces one. A generator that returns a Script has its commands sent as is.
    WEIGHTS      {"SET": 5}: how often, against the default of 1
    NORMALISERS  {"KEYS": lambda reply, words: sorted(reply)}: removes what may rightly differ from
                 a reply that is no error. RESP3's maps and sets are unordered already.
    MAKERS       the names in COMMANDS that create keys of the family's type. Other families mix
                 them in, and so meet WRONGTYPE.
    READERS      {"string": lambda key: ["GET", key]}: reads all of a key of that TYPE
    USES         other families whose commands join in, or "*" for all that are not ALONE
    ALONE        True if its commands disturb other families'
    DEPTHS       [1, 4]: the numbers of steps that a pipeline may have
    LISTENS      True to turn on keyspace events, and compare what a subscriber to all hears

MAYFLY_SEED and MAYFLY_STEPS choose another run, or a longer one.
"""

from differential.draw import Draw, Script
from differential.replies import About, shape_only, unordered, unordered_pairs

__all__ = ["About", "Draw", "Script", "shape_only", "unordered", "unordered_pairs"]
