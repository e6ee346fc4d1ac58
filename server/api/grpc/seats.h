/* Sharing out the threads for slow work, so that long calls cannot take them all.
 *
 * A call that gets a seat may keep its thread for as long as it likes. When the seats are taken, a
 * few more calls may stand, which lasts only a moment. So a short call needs no seat, and nobody
 * has to know beforehand which calls are short. Thread-safe. */
#pragma once

#include <grpc/grpc.h>
#include <pthread.h>
#include <sys/queue.h>

#include "server/runtime/principals/access.h"

#define GRUN_MAX_STANDING 64
#define GRUN_STANDING_MS 1000

typedef enum grun_place_kind {
    GRUN_NO_PLACE,
    GRUN_SEATED,
    GRUN_STANDING
} grun_place_kind;

/* All zeros is no place. */
typedef struct grun_seat {
    grun_place_kind kind;
    grun_principal principal;
    uint64_t connection; /* of one that stands */
    LIST_ENTRY(grun_seat) peers;
} grun_seat;

/* Set `lock` and `count`, and leave the rest zero. */
typedef struct grun_seats {
    pthread_mutex_t lock;
    int count, taken, taken_by[GRUN_MAX_PRINCIPALS];
    LIST_HEAD(, grun_seat) standing;
} grun_seats;

/* Leaves `seat` as no place if there is not even room to stand. */
void grun_seat_take(grun_seats *seats, grun_principal principal, grpc_call *call, grun_seat *seat);
void grun_seat_leave(grun_seats *seats, grun_seat *seat);

/* The error for a call that got no place, or stood for too long. */
void grun_seats_explain(const grun_seats *seats, grun_error *err);
