/* SPDX-License-Identifier: GPL-2.0-only */

#pragma once

/* The formats of smm-firmware/README.md. x86 is little-endian, as they are. */

#include <stdint.h>

#define MAILBOX_ADDRESS 0x00f00000
#define MAILBOX_MAGIC "TUNICSMM"
#define MAILBOX_VERSION 1
#define MAILBOX_EVENTS 48
#define MAILBOX_PORT 0xb2
#define MAILBOX_COMMAND 0x54

#define MEASUREMENT_PCR 2
#define KEY_EVENT_NAME "Tunic: module key"
#define KEY_EVENT_LABEL "tunic-smm-key-v1"
#define NOISE_PROLOGUE "tunic-smm-v1"

#define KEY_SIZE 32
#define DIGEST_SIZE 32
#define TAG_SIZE 16
#define MESSAGE_SIZE 112
#define DATA_SIZE 92
#define TEXT_SIZE 512

enum state {
	STATE_IDLE,
	STATE_REQUEST,
	STATE_DONE,
	STATE_PING,
	STATE_START,
	STATE_START_UNOWNED,
};

enum kind {
	KIND_HELLO = 1,
	KIND_WELCOME,
	KIND_REQUEST,
	KIND_REPLY,
	KIND_ERROR = 255,
};

enum error {
	ERROR_NONE,
	ERROR_MALFORMED,
	ERROR_NO_SESSION,
	ERROR_COUNTER,
	ERROR_NOT_AUTHENTIC,
	ERROR_FAILED,
};

enum operation {
	OP_CLOCK = 1,
	OP_INPUT,
	OP_PRINT,
	OP_ENROL,
	OP_ALLOW,
	OP_REVOKE,
	OP_LIST,
	OP_CLOSE,
};

enum status {
	STATUS_DONE,
	STATUS_INVALID,
	STATUS_DENIED,
	STATUS_TIMED_OUT,
	STATUS_CPU_MISSING,
	STATUS_DEVICE,
	STATUS_TOO_LONG,
	STATUS_CANCELLED,
};

enum role {
	ROLE_GUEST,
	ROLE_ENROLLED,
	ROLE_OWNER,
};

struct frame {
	uint8_t kind, error, unused[2];
	uint32_t session;
	uint64_t counter;
	uint8_t message[MESSAGE_SIZE];
};

struct welcome {
	uint8_t owner[KEY_SIZE];
	uint8_t role, unused[31];
};

struct payload {
	uint8_t operation, status, length, unused;
	uint8_t data[DATA_SIZE];
};

struct reading {
	uint64_t elapsed_ns, rtc_at_start;
	uint32_t breaks, hpet_faults, pm_faults, rtc_faults;
};

struct event {
	uint8_t digest[DIGEST_SIZE];
	char name[32];
};

struct mailbox {
	char magic[8];
	uint32_t version, state;
	uint8_t key[KEY_SIZE];
	uint32_t event_count;
	uint8_t unused[76];
	struct frame frame;
	uint8_t also_unused[768];
	struct event events[MAILBOX_EVENTS];
};

_Static_assert(sizeof(struct frame) == 128, "a frame has one size");
_Static_assert(sizeof(struct payload) + TAG_SIZE == MESSAGE_SIZE, "a payload fills a frame");
_Static_assert(sizeof(struct mailbox) == 4096, "the mailbox is one page");
