/* SPDX-License-Identifier: GPL-2.0-only */

/* libFuzzer plays the OS, the keyboard, the timers and the TPM of a SIMULATED
 * machine. An input is a list of steps: a kind, a length and that many bytes. */

#include <assert.h>
#include <string.h>

#include "../module/clock.h"
#include "../module/module.h"
#include "../module/owner.h"
#include "../module/requests.h"
#include "machine.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct mailbox mailbox;
static struct client clients[3];
static uint64_t last_elapsed;

/** The TPM's next response, in place of an agreeable one. */
static uint8_t tpm_response[256];
static size_t tpm_response_size;

size_t board_tpm(const uint8_t *command, size_t size, uint8_t *response, size_t capacity)
{
	static const uint8_t success[] = {0x80, 1, 0, 0, 0, 10, 0, 0, 0, 0};
	static const uint8_t no_index[] = {0x80, 1, 0, 0, 0, 10, 0, 0, 1, 0x8b};
	size_t chosen = tpm_response_size;

	assert(size >= 10 && (size_t)(command[4] << 8 | command[5]) == size);
	assert(capacity >= sizeof(tpm_response));
	tpm_response_size = 0;
	if (chosen) {
		memcpy(response, tpm_response, chosen);
		return chosen;
	}
	memcpy(response, command[9] == 0x69 ? no_index : success, sizeof(success));
	return sizeof(success);
}

/** Without a key, a frame gets nothing but an error. */
static void forge(const uint8_t *bytes)
{
	static const uint8_t zeros[MESSAGE_SIZE];

	memcpy(&mailbox.frame, bytes, sizeof(mailbox.frame));
	mailbox.state = STATE_REQUEST;
	module_serve(&mailbox);
	assert(mailbox.frame.kind == KIND_ERROR);
	assert(!memcmp(mailbox.frame.message, zeros, MESSAGE_SIZE));
}

static void ask(const uint8_t *bytes)
{
	struct client *client = &clients[bytes[0] % 3];
	struct payload request, reply;
	enum role role = owner_role_of(client->key);
	bool was_owned = owner_exists();

	memcpy(&request, bytes + 1, sizeof(request));
	request_serve(client, &request, &reply);
	assert(reply.length <= DATA_SIZE && client->text_length <= TEXT_SIZE);
	for (int i = reply.length; i < DATA_SIZE; i++)
		assert(!reply.data[i]);
	if (reply.status != STATUS_DONE) {
		assert(!reply.length);
	} else if (reply.operation == OP_INPUT || reply.operation == OP_PRINT) {
		bool only_gathers = reply.operation == OP_PRINT && request.data[0];

		assert(role >= ROLE_ENROLLED && (only_gathers || !machine.cpu_missing));
		for (int i = 0; i < reply.length; i++)
			assert(reply.data[i] >= ' ' && reply.data[i] <= '~');
	} else if (reply.operation != OP_CLOCK && reply.operation != OP_CLOSE) {
		assert(role == ROLE_OWNER || (reply.operation == OP_ENROL && !was_owned));
	}
}

static void tamper(const uint8_t *bytes)
{
	int32_t amount;

	memcpy(&amount, bytes + 2, sizeof(amount));
	for (int timer = 0; timer < TIMERS; timer++) {
		if (bytes[0] >> timer & 1)
			machine.shift_ns[timer] += amount * (1ll << bytes[1] % 24);
	}

	uint64_t elapsed = clock_read().elapsed_ns;
	assert(elapsed >= last_elapsed);
	last_elapsed = elapsed;
}

static void step(uint8_t kind, const uint8_t *bytes, size_t length)
{
	static uint8_t rtc[16];

	switch (kind % 8) {
	case 0:
		forge(bytes);
		break;
	case 1:
		ask(bytes);
		break;
	case 2:
		machine_type(bytes, length);
		break;
	case 3:
		tamper(bytes);
		break;
	case 4:
		machine.rtc_registers = memcpy(rtc, bytes, sizeof(rtc));
		break;
	case 5:
		memcpy(tpm_response, bytes, tpm_response_size = length);
		break;
	case 6:
		owner_load(bytes[0] & 1);
		break;
	default:
		machine.cpu_missing = bytes[0] & 1;
		machine.keyboard_missing = bytes[0] & 2;
	}
}

/** Client 0 owns the machine, 1 is enrolled, and 2 is a stranger. */
static void reset(void)
{
	const struct melody melody = {4, {440, 660, 880, 660}};

	machine = (struct machine){.virtual_time = true, .rtc_mode = 2};
	machine_forget_typing();
	tpm_response_size = last_elapsed = 0;
	mailbox.state = STATE_START;
	module_serve(&mailbox);
	for (uint8_t i = 0; i < 3; i++)
		clients[i] = (struct client){.key = {i + 1}};
	assert(mailbox.version && clock_start() && owner_load(true));
	assert(owner_enrol(clients[0].key, &melody) == STATUS_DONE);
	assert(owner_allow(clients[1].key) == STATUS_DONE);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	reset();
	while (size >= 2) {
		uint8_t bytes[256] = {0};
		size_t length = data[1] < size - 2 ? data[1] : size - 2;

		memcpy(bytes, data + 2, length);
		step(data[0], bytes, length);
		data += 2 + length;
		size -= 2 + length;
	}
	return 0;
}
