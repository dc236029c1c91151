"""Digests of a server's keys, computed in the server so that large values need not be read out."""

from rig import ReplyError

KEYS_PER_CALL = 500
# Sums make the digests of sets and hashes independent of the order of their elements.
DIGEST = """
local function number(text) return tonumber(string.sub(redis.sha1hex(text), 1, 8), 16) end
local digests = {}
for index, key in ipairs(KEYS) do
  local kind, sum, size = redis.call('TYPE', key).ok, 0, 0
  if kind == 'string' then
    size = redis.call('STRLEN', key)
    for at = 0, size - 1, 1e6 do
      sum = sum + number(at .. redis.call('GETRANGE', key, at, at + 1e6 - 1))
      if at > 0 then collectgarbage() end
    end
  elseif kind == 'list' then
    size = redis.call('LLEN', key)
    for at = 0, size - 1, 200 do
      sum = sum + number(at .. table.concat(redis.call('LRANGE', key, at, at + 199), ' '))
      if at > 0 then collectgarbage() end
    end
  elseif kind == 'zset' then
    size = redis.call('ZCARD', key)
    sum = number(table.concat(redis.call('ZRANGE', key, 0, -1, 'WITHSCORES'), ' '))
  elseif kind == 'stream' then
    size = redis.call('XLEN', key)
    sum = number(cjson.encode({redis.call('XRANGE', key, '-', '+'),
                               redis.call('XINFO', 'GROUPS', key),
                               redis.pcall('XPENDING', key, 'workers')}))
  elseif kind == 'set' then
    for _, member in ipairs(redis.call('SMEMBERS', key)) do
      size, sum = size + 1, sum + number(member)
    end
  elseif kind == 'hash' then
    local words = redis.call('HGETALL', key)
    for at = 1, #words, 2 do
      local deadline = redis.call('HPEXPIRETIME', key, 'FIELDS', 1, words[at])[1]
      size, sum = size + 1, sum + number(words[at] .. ' ' .. deadline .. ' ' .. words[at + 1])
    end
  end
  digests[index] = string.format('%s of %d, digest %.0f, deadline %.0f', kind, size, sum,
                                 redis.call('PEXPIRETIME', key))
end
return digests"""


def digests(client, databases):
    """{(database, key): a text with its type, size, digest and deadline}"""
    found = {}
    for database in databases:
        client("SELECT", database)
        keys = client("KEYS", "*")
        for start in range(0, len(keys), KEYS_PER_CALL):
            batch = keys[start:start + KEYS_PER_CALL]
            texts = client("EVAL_RO", DIGEST, len(batch), *batch)
            found.update(((database, key), text) for key, text in zip(batch, texts))
    client("SELECT", 0)
    # A hash whose last field has expired is listed until it is reclaimed.
    return {key: text for key, text in found.items()
            if not text.startswith((b"none", b"hash of 0,"))}


def key_counts(client):
    """These include the expired keys that have not been reclaimed."""
    return {name: text.split(",")[0] for name, text in client.info("keyspace").items()}


def integers(client, keys):
    """The keys' values at one moment, with 0 for a missing key. None if the server is loading."""
    try:
        return [int(value or 0) for value in client("MGET", *keys)]
    except ReplyError as error:
        assert str(error).startswith("LOADING"), error
        return None
