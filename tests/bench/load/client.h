/* A connection that knows what each of its requests must bring back.
 *
 * Keys and values are functions of the key's number, and do not compress. Requests are put into
 * one batch, shared by all clients, which client_send then sends. */
#pragma once

#include "tests/bench/load/template.h"

enum { KEY_SIZE_MIN = 16, KEY_SIZE_MAX = 128, DEPTH_MAX = 1024 };

/* What a reply must be. A number from 0 up stands for that key's value, or nil. */
enum { EXPECT_OK = -1, EXPECT_ONE = -2, EXPECT_NUMBER = -3, EXPECT_NO_ERROR = -4 };
/* Takes the place of a key's number once nil has come. */
enum { MISSED = -5 };

struct load_client {
    int socket;
    struct ssl_st *tls; /* or NULL */
    int64_t sent, received;
    int64_t number; /* the last reply to an EXPECT_NUMBER */
    char *input;
    size_t input_size, input_capacity;
    char *kept; /* what client_offer could not send, or NULL */
    size_t kept_size, kept_done;
    int64_t expected[DEPTH_MAX];
};

extern int64_t hits, misses;

/* SET's last arguments, encoded. */
struct expiry {
    char text[48];
};

/* None if `amount` is 0. */
struct expiry expiry_of(const char *option, int64_t amount);

/* A connected, blocking socket. */
int client_dial(void);
struct load_client *client_open(void);
void client_close(struct load_client *client);

void put_get(struct load_client *client, int64_t key);
void put_set(struct load_client *client, int64_t key, const struct expiry *expiry);
void put_pexpireat(struct load_client *client, int64_t key, int64_t deadline_ms);
void put_del(struct load_client *client, int64_t key);
/* A command without arguments. */
void put_word(struct load_client *client, const char *word, int64_t expected);
void put_template(struct load_client *client, const struct piece *piece, int64_t key,
                  int64_t member);
void client_send(struct load_client *client);
/* Sends as much of the batch as the socket takes at once, and keeps the rest for client_offer_kept.
 * Both return true once all has left. */
bool client_offer(struct load_client *client);
bool client_offer_kept(struct load_client *client);

bool client_readable(const struct load_client *client);
/* Reads once, waiting if it must. True when every request has been answered. */
bool client_receive(struct load_client *client);
/* Sends the batch and waits for all replies. */
void client_exchange(struct load_client *client);
int64_t client_dbsize(struct load_client *client);
