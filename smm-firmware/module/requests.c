/* SPDX-License-Identifier: GPL-2.0-only */

/* Who may ask for what. Anyone can open a session, the OS included, so a
 * request is hostile input even though it is authentic. */

#include "requests.h"

#include <string.h>

#include "board.h"
#include "clock.h"
#include "keyboard.h"
#include "owner.h"
#include "serial.h"

#define LONGEST_INPUT_SECONDS 120

static const struct rule {
	uint8_t least_role, shortest, longest;
} rules[] = {
	[OP_CLOCK] = {ROLE_GUEST, 0, 0},
	[OP_INPUT] = {ROLE_ENROLLED, 1, 1},
	[OP_PRINT] = {ROLE_ENROLLED, 1, DATA_SIZE},
	[OP_ENROL] = {ROLE_OWNER, KEY_SIZE + 2 * FEWEST_NOTES, KEY_SIZE + 2 * MOST_NOTES},
	[OP_ALLOW] = {ROLE_OWNER, KEY_SIZE, KEY_SIZE},
	[OP_REVOKE] = {ROLE_OWNER, KEY_SIZE, KEY_SIZE},
	[OP_LIST] = {ROLE_OWNER, 1, 1},
	[OP_CLOSE] = {ROLE_GUEST, 0, 0},
};

/** Keep the OS from the keyboard, the speaker and the serial port. */
static enum status take_ports(void)
{
	if (!board_hold_cpus())
		return STATUS_CPU_MISSING;
	return board_ports_are_ours() ? STATUS_DONE : STATUS_DEVICE;
}

static enum status read_clock(struct payload *reply)
{
	struct reading reading = clock_read();

	memcpy(reply->data, &reading, sizeof(reading));
	reply->length = sizeof(reading);
	return STATUS_DONE;
}

static enum status input(uint8_t seconds, struct payload *reply)
{
	if (seconds < 1 || seconds > LONGEST_INPUT_SECONDS)
		return STATUS_INVALID;

	enum status status = take_ports();
	return status ? status
		      : keyboard_read_line(owner_melody(), seconds, reply->data,
					   &reply->length);
}

static enum status gather(struct client *client, const uint8_t *text, size_t length)
{
	for (size_t i = 0; i < length; i++) {
		if (text[i] != '\n' && (text[i] < ' ' || text[i] > '~'))
			return STATUS_INVALID;
	}
	if (length > TEXT_SIZE - client->text_length)
		return STATUS_TOO_LONG;
	memcpy(client->text + client->text_length, text, length);
	client->text_length += length;
	return STATUS_DONE;
}

/** A refusal drops what was gathered. */
static enum status print(struct client *client, const struct payload *request)
{
	uint8_t more = request->data[0];
	enum status status = STATUS_INVALID;

	if (more <= 1)
		status = gather(client, request->data + 1, request->length - 1u);
	if (status == STATUS_DONE && more)
		return status;
	if (status == STATUS_DONE && (status = take_ports()) == STATUS_DONE)
		status = serial_print(client->text, client->text_length);
	client->text_length = 0;
	return status;
}

static enum status enrol(const struct payload *request)
{
	struct melody melody = {.length = (request->length - KEY_SIZE) / 2};

	memcpy(melody.hz, request->data + KEY_SIZE, 2u * melody.length);
	if (request->length % 2 || !melody_is_valid(&melody))
		return STATUS_INVALID;
	return owner_enrol(request->data, &melody);
}

static enum status list(uint8_t place, struct payload *reply)
{
	if (place >= MOST_CLIENTS)
		return STATUS_INVALID;

	const uint8_t *key = owner_client(place);
	if (key) {
		memcpy(reply->data, key, KEY_SIZE);
		reply->length = KEY_SIZE;
	}
	return STATUS_DONE;
}

static enum status dispatch(struct client *client, const struct payload *request,
			    struct payload *reply)
{
	if (request->operation < OP_CLOCK || request->operation > OP_CLOSE)
		return STATUS_INVALID;

	const struct rule *rule = &rules[request->operation];
	bool is_open = rule->least_role == ROLE_GUEST ||
		       (request->operation == OP_ENROL && !owner_exists());
	if (!is_open && owner_role_of(client->key) < rule->least_role)
		return STATUS_DENIED;
	if (request->length < rule->shortest || request->length > rule->longest)
		return STATUS_INVALID;

	switch (request->operation) {
	case OP_CLOCK:
		return read_clock(reply);
	case OP_INPUT:
		return input(request->data[0], reply);
	case OP_PRINT:
		return print(client, request);
	case OP_ENROL:
		return enrol(request);
	case OP_ALLOW:
		return owner_allow(request->data);
	case OP_REVOKE:
		return owner_revoke(request->data);
	case OP_LIST:
		return list(request->data[0], reply);
	default: /* OP_CLOSE: the session ends itself once it has replied. */
		return STATUS_DONE;
	}
}

void request_serve(struct client *client, const struct payload *request, struct payload *reply)
{
	*reply = (struct payload){.operation = request->operation};
	reply->status = dispatch(client, request, reply);
}
