"""Draws commands from a family, sends them to both servers and collects the differences."""

import importlib
import pathlib

from differential import known_differences
from differential.draw import Draw, Script
from differential.replies import same
from rig import ReplyError, wait_until
from rig.resp import to_bytes

FAMILIES = {file.stem: importlib.import_module(f"differential.families.{file.stem}")
            for file in sorted(pathlib.Path(__file__).with_name("families").glob("*.py"))}

SPOILED_SHARE = 0.08
FOREIGN_SHARE = 0.04
ROUND_STEPS = 250
DATABASES = (0, 1, 15)
END_OF_EVENTS = b"end of events"


def _of_all_families(table):
    return {name: entry for family in FAMILIES.values()
            for name, entry in getattr(family, table, {}).items()}


NORMALISERS = _of_all_families("NORMALISERS")
READERS = _of_all_families("READERS")
MAKERS = [(name, family.COMMANDS[name]) for family in FAMILIES.values()
          for name in getattr(family, "MAKERS", ())]


def _name(words):
    return words[0].upper().decode("latin-1")


def _normalise(reply, words):
    two_words = b" ".join(words[:2]).upper().decode("latin-1")
    normaliser = NORMALISERS.get(two_words) or NORMALISERS.get(_name(words))
    if not normaliser or isinstance(reply, ReplyError) or reply == "QUEUED":
        return reply
    return normaliser(reply, words)


def _brief(thing, most=400):
    text = repr(thing)
    return text if len(text) <= most else f"{text[:most]}..."


def _show(words):
    return " ".join(_brief(word, 40)[1:] for word in words)


class Difference(Exception):
    def __init__(self, words, ours, theirs):
        super().__init__(f"{_show(words)}\n  Mayfly: {_brief(ours)}\n  Redis:  {_brief(theirs)}")
        self.words = words


class Comparison:
    """One seeded run, in rounds. Each starts on empty servers and ends by comparing all keys."""

    def __init__(self, family_name, protocol, seed, server, oracle):
        self.family, self.protocol = FAMILIES[family_name], protocol
        self.servers = server, oracle
        self.draw = Draw(f"{family_name} {protocol} {seed}")
        self.oracle_release = oracle.connect().info("server")["redis_version"].rpartition(".")[0]
        self.oracle_is_old = self.oracle_release != "8.8"
        self.generators, self.weights = self._generators()
        self.clients, self.listeners, self.history, self.queued = [], [], [], []
        self.compared = 0

    def _generators(self):
        uses = getattr(self.family, "USES", ())
        if uses == "*":
            uses = [name for name, other in FAMILIES.items() if not getattr(other, "ALONE", False)]
        families = dict.fromkeys([self.family, *(FAMILIES[name] for name in uses)])
        entries = [((name, generator), getattr(family, "WEIGHTS", {}).get(name, 1))
                   for family in families
                   for name, generator in getattr(family, "COMMANDS", {}).items()]
        return zip(*entries)

    def run(self, steps):
        """Returns a report of the first difference found in each command."""
        reports = {}
        for _ in range(0, steps, ROUND_STEPS):
            try:
                self._round(self._steps())
            except Difference as difference:
                reports.setdefault(_name(difference.words), self._report(difference))
            for server in self.servers:
                server.close_connections()
        return list(reports.values())

    def _steps(self):
        return [self._step() for _ in range(ROUND_STEPS)]

    def _prepare(self):
        self._exchange([["FLUSHALL"]])

    def _step(self):
        draw = self.draw
        name, generator = (draw.choice(MAKERS) if draw.chance(FOREIGN_SHARE) else
                           draw.choices(self.generators, self.weights)[0])
        made = generator(draw)
        if not isinstance(made, Script):
            arguments = draw.spoil(made) if draw.chance(SPOILED_SHARE) else made
            made = [[*draw.any_case(name).split(), *arguments]]
        commands = [[to_bytes(word) for word in words] for words in made]
        if known_differences.is_avoided(commands, self.oracle_release):
            return self._step()
        return commands

    def _round(self, steps):
        self.history, self.queued = [], []
        self.clients = [server.connect(self.protocol, exact=True) for server in self.servers]
        self._prepare()
        listens = getattr(self.family, "LISTENS", False)
        if listens:
            self._start_listening()
        while steps:
            depth = self.draw.choice(getattr(self.family, "DEPTHS", [1, 4, 16, 64]))
            self._exchange([words for step in steps[:depth] for words in step])
            del steps[:depth]
        self.clients = [server.connect(self.protocol, exact=True) for server in self.servers]
        if listens:
            self._compare_events()
        self._compare_keys()

    def _exchange(self, commands):
        """Sends one pipeline to both servers, compares the replies and returns Redis's."""
        commands = [[to_bytes(word) for word in words] for words in commands]
        try:
            ours, theirs = (client.pipeline(commands) for client in self.clients)
        except OSError as error:
            error.add_note("\n".join(["in the pipeline:", *map(_show, commands)]))
            raise
        for words, our_reply, their_reply in zip(commands, ours, theirs):
            self._compare(words, our_reply, their_reply)
            self.history.append(words)
        return theirs

    def _compare(self, words, ours, theirs):
        self.compared += 1
        if _name(words) == "MULTI" and theirs == "OK":
            self.queued = []
        elif theirs == "QUEUED":
            self.queued.append(words)
        elif (_name(words) == "EXEC" and type(ours) is type(theirs) is list and
              len(ours) == len(theirs)):
            for inner in zip(self.queued, ours, theirs):
                self._compare(*inner)
            return
        if self.oracle_is_old:
            theirs = known_differences.as_in_8_8(theirs)
        ours, theirs = _normalise(ours, words), _normalise(theirs, words)
        if not same(ours, theirs):
            raise Difference(words, ours, theirs)

    def _compare_keys(self):
        for database in DATABASES:
            keys = self._exchange([["SELECT", database], ["KEYS", "*"]])[1]
            types = self._exchange([["TYPE", key] for key in keys])
            self._exchange([words for key, kind in zip(keys, types)
                            for words in (READERS[kind](key), ["PEXPIRETIME", key])])

    def _start_listening(self):
        # With A, the CONFIG GET of Redis would hide n, o and c.
        letters = "KEA" if self.oracle_is_old else "KEg$lshzxetnocSTIV"
        self._exchange([["CONFIG", "SET", "notify-keyspace-events", letters]])
        self.listeners = [server.connect(self.protocol, exact=True) for server in self.servers]
        for listener in self.listeners:
            listener("PSUBSCRIBE", "*")

    def _compare_events(self):
        for client in self.clients:
            client("PUBLISH", END_OF_EVENTS, "")
        previous = None
        while not previous or previous[2] != END_OF_EVENTS:
            ours, theirs = (listener.read() for listener in self.listeners)
            if not same(ours, theirs):
                key = theirs[2].partition(b"__:")[2]
                raise Difference([b"event", key, b"after", to_bytes(previous)], ours, theirs)
            previous = theirs

    def _report(self, difference):
        shared = set(difference.words[1:3])
        related = [words for words in self.history if shared & set(words[1:3]) or
                   _name(words) in ("SELECT", "SWAPDB", "FLUSHDB", "FLUSHALL", "HELLO", "RESET")]
        return "\n".join([str(difference), "  after:", *(f"    {_show(words)}"
                                                         for words in related[-8:])])


class LapsedComparison(Comparison):
    """Where Redis has no key, Mayfly has an expired one of any type. Replies must agree."""

    # Fresh keys every few steps, as the first command to touch an expired key removes it.
    POOLS = [[b"key:%d:%d" % (pool, key) for key in range(2)] for pool in range(ROUND_STEPS // 3)]

    def _steps(self):
        steps = []
        for self.draw.key_pool in self.POOLS:
            steps += [self._step() for _ in range(3)]
        # DBSIZE counts what is not yet reclaimed, and a flush would end the test early.
        return [step for step in steps
                if {"DBSIZE", "FLUSHDB", "FLUSHALL"}.isdisjoint(map(_name, step))]

    def _prepare(self):
        super()._prepare()
        commands = []
        for database in DATABASES:
            commands.append(["SELECT", database])
            for key in (key for pool in self.POOLS for key in pool):
                self.draw.key_pool = [key]
                name, generator = self.draw.choice(MAKERS)
                made = generator(self.draw)
                commands += made if isinstance(made, Script) else [[*name.split(), *made]]
                commands += [["SET", key, 5, "NX"], ["PEXPIRE", key, 1]]
        client = self.servers[0].connect()
        client.pipeline(commands)
        deadline_ms = client.now_ms() + 1
        wait_until(lambda: client.now_ms() > deadline_ms)
