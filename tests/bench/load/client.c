#include "tests/bench/load/client.h"

#include "core/base/random.h"
#include "tests/bench/load/tls.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TIMEOUT_S = 20, REQUEST_OVERHEAD = 512, INPUT_BYTES = 65536, NUMBER_BYTES = 24 };

int64_t hits, misses;

static struct {
    char *start;
    size_t size, capacity;
} batch;

static uint64_t scramble(uint64_t number)
{
    return random_next(&(struct random){.state = number});
}

/* A prefix that all share, and twelve letters. */
static char *write_key(char *at, int64_t key)
{
    uint64_t bits = scramble((uint64_t)key);
    if (unlikely(options.key_size > KEY_SIZE_MIN))
        at = (char *)memset(at, 'p', (size_t)options.key_size) + options.key_size - KEY_SIZE_MIN;
    memcpy(at, "key:", 4);
    for (int i = 4; i < KEY_SIZE_MIN; i++, bits >>= 5)
        at[i] = "0123456789abcdefghijklmnopqrstuv"[bits & 31];
    return at + KEY_SIZE_MIN;
}

/* Writes whole words, so up to 7 bytes too many. */
static char *write_value(char *at, int64_t key)
{
    struct random random = {.state = (uint64_t)key};
    for (int64_t done = 0, size = options.value_size; done < size; done += 8)
        memcpy(at + done, &(uint64_t){random_next(&random)}, 8);
    return at + options.value_size;
}

static bool is_value(const char *at, int64_t key)
{
    struct random random = {.state = (uint64_t)key};
    size_t left = (size_t)options.value_size;
    for (; left >= 8; left -= 8, at += 8)
        if (memcmp(at, &(uint64_t){random_next(&random)}, 8))
            return false;
    return !memcmp(at, &(uint64_t){random_next(&random)}, left);
}

/* printf would make the client the limit. */
static char *write_number(char *at, int64_t number)
{
    char digits[NUMBER_BYTES], *first = digits + sizeof digits;
    do
        *--first = (char)('0' + number % 10);
    while (number /= 10);
    return mempcpy(at, first, (size_t)(digits + sizeof digits - first));
}

static char *write_header(char *at, char kind, int64_t count)
{
    *at = kind;
    return stpcpy(write_number(at + 1, count), "\r\n");
}

static char *write_word(char *at, const char *word, size_t size)
{
    return stpcpy(mempcpy(write_header(at, '$', (int64_t)size), word, size), "\r\n");
}

static char *write_degrees_word(char *at)
{
    static _Thread_local uint64_t state = 1;
    state = state * 6364136223846793005 + 1442695040888963407;
    at = mempcpy(at, "$8\r\n0.", 6);
    for (uint64_t digits = state >> 32, left = 6; left > 0; left--, digits /= 10)
        *at++ = (char)('0' + digits % 10);
    return mempcpy(at, "\r\n", 2);
}

static char *write_number_word(char *at, int64_t number)
{
    char digits[NUMBER_BYTES];
    return write_word(at, digits, (size_t)(write_number(digits, number) - digits));
}

static char *write_key_word(char *at, int64_t key)
{
    return stpcpy(write_key(write_header(at, '$', options.key_size), key), "\r\n");
}

static char *write_value_word(char *at, int64_t key)
{
    return stpcpy(write_value(write_header(at, '$', options.value_size), key), "\r\n");
}

struct expiry expiry_of(const char *option, int64_t amount)
{
    struct expiry expiry = {""};
    if (amount)
        write_number_word(write_word(expiry.text, option, strlen(option)), amount);
    return expiry;
}

/* The batch's end, with room for so many bytes, one value and a little more. */
static char *make_room_after(size_t size)
{
    size_t needed = batch.size + size + (size_t)options.value_size + REQUEST_OVERHEAD;
    if (unlikely(needed > batch.capacity)) {
        char *grown = realloc(batch.start, batch.capacity = 2 * needed);
        if (!grown)
            fail("out of memory");
        batch.start = grown;
    }
    return batch.start + batch.size;
}

static char *make_room(void)
{
    return make_room_after(0);
}

static void extend_to(const char *end)
{
    batch.size = (size_t)(end - batch.start);
}

static void finish(struct load_client *client, const char *end, int64_t expected)
{
    extend_to(end);
    client->expected[client->sent++ & (DEPTH_MAX - 1)] = expected;
}

void put_get(struct load_client *client, int64_t key)
{
    finish(client, write_key_word(stpcpy(make_room(), "*2\r\n$3\r\nGET\r\n"), key), key);
}

void put_set(struct load_client *client, int64_t key, const struct expiry *expiry)
{
    char *at = stpcpy(write_header(make_room(), '*', *expiry->text ? 5 : 3), "$3\r\nSET\r\n");
    finish(client, stpcpy(write_value_word(write_key_word(at, key), key), expiry->text), EXPECT_OK);
}

void put_pexpireat(struct load_client *client, int64_t key, int64_t deadline_ms)
{
    char *at = write_key_word(stpcpy(make_room(), "*3\r\n$9\r\nPEXPIREAT\r\n"), key);
    finish(client, write_number_word(at, deadline_ms), EXPECT_ONE);
}

void put_del(struct load_client *client, int64_t key)
{
    finish(client, write_key_word(stpcpy(make_room(), "*2\r\n$3\r\nDEL\r\n"), key), EXPECT_ONE);
}

void put_word(struct load_client *client, const char *word, int64_t expected)
{
    finish(client, write_word(stpcpy(make_room(), "*1\r\n"), word, strlen(word)), expected);
}

void put_template(struct load_client *client, const struct piece *piece, int64_t key,
                  int64_t member)
{
    for (;; piece++) {
        char *at = mempcpy(make_room_after(piece->size), piece->text, piece->size);
        if (piece->blank == BLANK_NONE) {
            finish(client, at, EXPECT_NO_ERROR);
            return;
        }
        if (piece->blank == BLANK_NEXT)
            key = (int64_t)(scramble((uint64_t)(key + client->sent)) % (uint64_t)options.keys);
        extend_to(piece->blank == BLANK_VALUE     ? write_value_word(at, key)
                  : piece->blank == BLANK_NUMBER  ? write_number_word(at, key)
                  : piece->blank == BLANK_DEGREES ? write_degrees_word(at)
                  : piece->blank == BLANK_INDEX   ? write_number_word(at, member)
                  : piece->blank == BLANK_MEMBER  ? write_key_word(at, member)
                                                  : write_key_word(at, key));
    }
}

int client_dial(void)
{
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons((uint16_t)options.port)};
    if (inet_pton(AF_INET, options.host, &to.sin_addr) != 1)
        fail("--host takes an IPv4 address");
    int dialled = socket(AF_INET, SOCK_STREAM, 0);
    struct timeval timeout = {.tv_sec = TIMEOUT_S};
    if (setsockopt(dialled, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) ||
        setsockopt(dialled, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) ||
        setsockopt(dialled, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) ||
        connect(dialled, (struct sockaddr *)&to, sizeof to))
        fail("cannot connect: %s", strerror(errno));
    return dialled;
}

struct load_client *client_open(void)
{
    struct load_client *client = allocate(sizeof *client);
    client->input = allocate(client->input_capacity = INPUT_BYTES);
    client->socket = client_dial();
    client->tls = options.tls ? tls_open(client->socket) : NULL;
    return client;
}

void client_close(struct load_client *client)
{
    SSL_free(client->tls);
    close(client->socket);
    free(client->input);
    free(client);
}

/* Returns how much has left: all of it, unless the flags say not to wait. TLS always waits. */
static size_t transmit(struct load_client *client, const char *data, size_t size, int flags)
{
    size_t done = 0;
    while (done < size) {
        size_t left = size - done;
        ssize_t count = client->tls
                            ? SSL_write(client->tls, data + done, (int)MIN(left, (size_t)INT_MAX))
                            : send(client->socket, data + done, left, MSG_NOSIGNAL | flags);
        if (count < 0 && errno == EAGAIN && flags && !client->tls)
            break;
        if (count <= 0)
            fail("cannot send: %s", strerror(errno));
        done += (size_t)count;
    }
    return done;
}

static bool transmit_kept(struct load_client *client, int flags)
{
    client->kept_done += transmit(client, client->kept + client->kept_done,
                                  client->kept_size - client->kept_done, flags);
    if (client->kept_done < client->kept_size)
        return false;
    free(client->kept);
    client->kept = NULL;
    return true;
}

void client_send(struct load_client *client)
{
    if (client->kept)
        transmit_kept(client, 0);
    transmit(client, batch.start, batch.size, 0);
    batch.size = 0;
}

bool client_offer(struct load_client *client)
{
    size_t done = transmit(client, batch.start, batch.size, MSG_DONTWAIT), size = batch.size - done;
    batch.size = 0;
    if (size) {
        client->kept = memcpy(allocate(size), batch.start + done, size);
        client->kept_size = size;
        client->kept_done = 0;
    }
    return !size;
}

bool client_offer_kept(struct load_client *client)
{
    return transmit_kept(client, MSG_DONTWAIT);
}

/* The number on a reply's first line, or -1 if it is negative. */
static int64_t number_in(const char *reply)
{
    int64_t number = 0;
    for (const char *at = reply + 1; *at >= '0' && *at <= '9'; at++)
        number = number * 10 + (*at - '0');
    return reply[1] == '-' ? -1 : number;
}

/* Where the RESP2 reply ends, or NULL while it is incomplete. */
static const char *end_of_reply(const char *at, const char *end)
{
    for (int64_t parts = 1; parts; parts--) {
        const char *line = at;
        while (at < end && *at != '\n') /* lines are too short to be worth a call */
            at++;
        if (at++ == end)
            return NULL;
        if (*line == '-')
            fail("the server answered %.*s", (int)(at - line - 2), line);
        int64_t count = *line == '$' || *line == '*' ? number_in(line) : -1;
        if (count < 0)
            continue;
        if (*line == '*')
            parts += count;
        else if (end - at < count + 2)
            return NULL;
        else
            at += count + 2;
    }
    return at;
}

static bool is_right(struct load_client *client, const char *reply, const char *end,
                     int64_t *expected)
{
    switch (*expected) {
    case EXPECT_OK:
        return end - reply == 5 && !memcmp(reply, "+OK", 3);
    case EXPECT_ONE:
        return end - reply == 4 && !memcmp(reply, ":1", 2);
    case EXPECT_NUMBER:
        client->number = number_in(reply);
        return *reply == ':';
    case EXPECT_NO_ERROR:
        return true;
    default:
        break;
    }
    if (*reply != '$')
        return false;
    if (reply[1] == '-') {
        misses++;
        *expected = MISSED;
        return true;
    }
    hits++;
    return number_in(reply) == options.value_size &&
           is_value(end - 2 - options.value_size, *expected);
}

bool client_readable(const struct load_client *client)
{
    return poll(&(struct pollfd){client->socket, POLLIN}, 1, 0) > 0;
}

/* Returns how many bytes it added to the input. */
static size_t read_some(struct load_client *client)
{
    if (client->input_size == client->input_capacity) {
        char *grown = realloc(client->input, client->input_capacity *= 2);
        if (!grown)
            fail("out of memory");
        client->input = grown;
    }
    char *end = client->input + client->input_size;
    size_t room = client->input_capacity - client->input_size;
    if (client->tls)
        return tls_read(client->tls, end, room);
    ssize_t count = recv(client->socket, end, room, 0);
    if (count <= 0)
        fail("the server closed the connection or stopped answering");
    return (size_t)count;
}

bool client_receive(struct load_client *client)
{
    do {
        size_t count = read_some(client);
        client->input_size += count;
    } while (client->tls && SSL_has_pending(client->tls));
    const char *at = client->input, *end = at + client->input_size, *next;
    for (; client->received < client->sent && (next = end_of_reply(at, end)); at = next)
        if (!is_right(client, at, next, &client->expected[client->received++ & (DEPTH_MAX - 1)]))
            fail("a wrong reply: %.*s", (int)strcspn(at, "\r"), at);
    client->input_size = (size_t)(end - at);
    if (at != client->input)
        memmove(client->input, at, client->input_size);
    return client->received == client->sent;
}

void client_exchange(struct load_client *client)
{
    client_send(client);
    while (client->received < client->sent)
        client_receive(client);
}

int64_t client_dbsize(struct load_client *client)
{
    put_word(client, "DBSIZE", EXPECT_NUMBER);
    client_exchange(client);
    return client->number;
}
