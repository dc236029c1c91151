#include "dataplane/tcp/scoreboard.h"

#include "core/base/memory.h"

void scoreboard_init(struct scoreboard *board, uint32_t sequence)
{
    *board = (struct scoreboard){.flights = board->inline_flights,
                                 .start = sequence,
                                 .end = sequence,
                                 .capacity = FLIGHTS_INLINE};
}

void scoreboard_clear(struct scoreboard *board)
{
    if (unlikely(board->capacity > FLIGHTS_INLINE))
        memory_free(MEMORY_BUFFERS, board->flights);
    board->flights = board->inline_flights;
    board->capacity = FLIGHTS_INLINE;
    board->count = 0;
    board->start = board->end;
    memset(board->bytes, 0, sizeof board->bytes);
}

OUT_OF_LINE bool scoreboard_grow(struct scoreboard *board)
{
    uint16_t capacity = (uint16_t)(board->capacity * 4);
    struct flight *flights =
        capacity <= FLIGHTS_MAX ? memory_alloc(MEMORY_BUFFERS, capacity * sizeof *flights) : NULL;
    if (!flights)
        return false;
    memcpy(flights, board->flights, board->count * sizeof *flights);
    if (board->capacity > FLIGHTS_INLINE)
        memory_free(MEMORY_BUFFERS, board->flights);
    board->flights = flights;
    board->capacity = capacity;
    return true;
}

static bool are_alike(const struct flight *a, const struct flight *b)
{
    return a->state == b->state &&
           (a->state == FLIGHT_SACKED || (a->sent_ns == b->sent_ns && a->resent == b->resent));
}

void scoreboard_add(struct scoreboard *board, uint32_t length, uint64_t now_ns)
{
    board->end += length;
    board->bytes[FLIGHT_IN_TRANSIT] += length;
    struct flight flight = {.sent_ns = now_ns, .end = board->end, .state = FLIGHT_IN_TRANSIT};
    if (!board->count || !are_alike(&board->flights[board->count - 1], &flight))
        board->count++;
    board->flights[board->count - 1] = flight;
}

void scoreboard_acknowledge(struct scoreboard *board, uint32_t sequence)
{
    if (likely(sequence == board->end)) {
        scoreboard_clear(board);
        return;
    }
    const struct flight *flight = board->flights;
    for (; !sequence_after(flight->end, sequence); flight++, board->count--) {
        board->bytes[flight->state] -= flight->end - board->start;
        board->start = flight->end;
    }
    board->bytes[flight->state] -= sequence - board->start;
    board->start = sequence;
    memmove(board->flights, flight, board->count * sizeof *flight);
}

bool scoreboard_split(struct scoreboard *board, unsigned index, uint32_t sequence)
{
    if (!sequence_after(sequence, scoreboard_start_of(board, index)) ||
        !sequence_before(sequence, board->flights[index].end))
        return true;
    if (!scoreboard_reserve(board))
        return false;
    struct flight *flight = &board->flights[index];
    memmove(flight + 1, flight, (board->count++ - index) * sizeof *flight);
    flight->end = sequence;
    return true;
}

void scoreboard_mark(struct scoreboard *board, unsigned index, enum flight_state state)
{
    struct flight *flight = &board->flights[index];
    uint32_t length = flight->end - scoreboard_start_of(board, index);
    board->bytes[flight->state] -= length;
    board->bytes[state] += length;
    flight->state = (uint8_t)state;
}

void scoreboard_compact(struct scoreboard *board)
{
    uint16_t kept = 0;
    for (unsigned i = 0; i < board->count; i++) {
        if (!kept || !are_alike(&board->flights[kept - 1], &board->flights[i]))
            kept++;
        board->flights[kept - 1] = board->flights[i];
    }
    board->count = kept;
}

void scoreboard_lose_all(struct scoreboard *board)
{
    if (!board->count)
        return;
    /* The merged flight is marked as resent so that it gives no RTT sample, because its parts were
     * sent at different times. */
    board->flights[0] = (struct flight){.sent_ns = board->flights[board->count - 1].sent_ns,
                                        .end = board->end,
                                        .state = FLIGHT_LOST,
                                        .resent = true};
    board->count = 1;
    memset(board->bytes, 0, sizeof board->bytes);
    board->bytes[FLIGHT_LOST] = scoreboard_outstanding(board);
}
