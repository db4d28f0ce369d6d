/* SPDX-License-Identifier: GPL-2.0-only */

/* The TPM's FIFO interface, at locality 0. The OS may have left it in any
 * state: a command of its own that is under way is aborted. */

#include <device/mmio.h>

#include "../module/board.h"
#include "../module/clock.h"

#define TIS_ACCESS (CONFIG_TPM_TIS_BASE_ADDRESS + 0x00)
#define TIS_STATUS (CONFIG_TPM_TIS_BASE_ADDRESS + 0x18)
#define TIS_FIFO (CONFIG_TPM_TIS_BASE_ADDRESS + 0x24)

#define ACCESS_REQUEST 0x02
#define ACCESS_ACTIVE 0x20
#define ACCESS_VALID 0x80

#define STATUS_HAS_DATA 0x10
#define STATUS_GO 0x20
#define STATUS_READY 0x40
#define STATUS_VALID 0x80
#define STATUS_BURST 0xffff00

#define LOCALITY_MS 2000
#define COMMAND_MS 20000

static bool wait_for(uintptr_t reg, uint8_t bits, uint64_t deadline)
{
	while ((read8p(reg) & bits) != bits) {
		if (!clock_wait(deadline))
			return false;
	}
	return true;
}

static bool wait_for_burst(uint64_t deadline)
{
	while (!(read32p(TIS_STATUS) & STATUS_BURST)) {
		if (!clock_wait(deadline))
			return false;
	}
	return true;
}

static bool send(const uint8_t *command, size_t size, uint64_t deadline)
{
	/* An abort may leave the TPM idle, and it then needs telling again. */
	do
		write8p(TIS_STATUS, STATUS_READY);
	while (!wait_for(TIS_STATUS, STATUS_READY, clock_deadline(100)) &&
	       clock_wait(deadline));
	if (!wait_for(TIS_STATUS, STATUS_READY, deadline))
		return false;

	for (size_t i = 0; i < size; i++) {
		if (!wait_for_burst(deadline))
			return false;
		write8p(TIS_FIFO, command[i]);
	}
	if (!wait_for(TIS_STATUS, STATUS_VALID, deadline))
		return false;
	write8p(TIS_STATUS, STATUS_GO);
	return wait_for(TIS_STATUS, STATUS_VALID | STATUS_HAS_DATA, deadline);
}

static size_t receive(uint8_t *response, size_t capacity, uint64_t deadline)
{
	size_t size = 0;

	while (wait_for(TIS_STATUS, STATUS_VALID, deadline)) {
		if (!(read8p(TIS_STATUS) & STATUS_HAS_DATA))
			return size;
		if (size == capacity || !wait_for_burst(deadline))
			break;
		response[size++] = read8p(TIS_FIFO);
	}
	return 0;
}

size_t board_tpm(const uint8_t *command, size_t size, uint8_t *response, size_t capacity)
{
	uint64_t deadline = clock_deadline(COMMAND_MS);
	bool was_active = read8p(TIS_ACCESS) & ACCESS_ACTIVE;
	size_t received = 0;

	write8p(TIS_ACCESS, ACCESS_REQUEST);
	if (wait_for(TIS_ACCESS, ACCESS_VALID | ACCESS_ACTIVE, clock_deadline(LOCALITY_MS)) &&
	    send(command, size, deadline))
		received = receive(response, capacity, deadline);
	/* Leaves the OS no response to read, and no command to finish. */
	write8p(TIS_STATUS, STATUS_READY);
	if (!was_active)
		write8p(TIS_ACCESS, ACCESS_ACTIVE);
	return received;
}
