/* SPDX-License-Identifier: GPL-2.0-only */

/* The module on a SIMULATED machine, with a file for its mailbox and swtpm for
 * its TPM. ../README.md lists the commands that it reads. */

#include <bearssl.h>
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "../module/module.h"
#include "../module/tpm.h"
#include "machine.h"

#define FIRMWARE_NAME "SIMULATED firmware"
#define LINE_SIZE 2048

static struct sockaddr_un swtpm = {.sun_family = AF_UNIX};
static bool tpm_missing;

size_t board_tpm(const uint8_t *command, size_t size, uint8_t *response, size_t capacity)
{
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	ssize_t received = 0;

	if (!tpm_missing && !connect(fd, (struct sockaddr *)&swtpm, sizeof(swtpm)) &&
	    send(fd, command, size, MSG_NOSIGNAL) == (ssize_t)size)
		received = recv(fd, response, capacity, 0);
	close(fd);
	return received > 0 ? (size_t)received : 0;
}

static void report(const char *what, const char *text)
{
	printf("%s %s\n", what, text);
}

static bool type_text(const char *text)
{
	static const struct {
		uint8_t first_key;
		const char *plain, *shifted;
	} rows[] = {{0x02, "1234567890-=", "!@#$%^&*()_+"},
		    {0x10, "qwertyuiop[]", "QWERTYUIOP{}"},
		    {0x1e, "asdfghjkl;'`", "ASDFGHJKL:\"~"},
		    {0x2b, "\\zxcvbnm,./", "|ZXCVBNM<>?"},
		    {0x39, " ", ""}};
	uint8_t keys[4 * LINE_SIZE];
	size_t count = 0;

	for (; *text; text++) {
		for (size_t i = 0; i < sizeof(rows) / sizeof(*rows); i++) {
			bool shift = strchr(rows[i].shifted, *text);
			const char *row = shift ? rows[i].shifted : rows[i].plain;
			const char *place = strchr(row, *text);
			if (!place)
				continue;
			keys[count++] = shift ? 0x2a : 0xaa;
			keys[count++] = (uint8_t)(rows[i].first_key + (place - row));
		}
	}
	keys[count++] = 0x1c;
	return machine_type(keys, count);
}

static bool type_scancodes(const char *hex)
{
	uint8_t keys[LINE_SIZE];
	size_t count = 0;

	for (int used; sscanf(hex, "%2hhx%n", &keys[count], &used) == 1; hex += used)
		count++;
	return machine_type(keys, count);
}

static bool shift(const char *name, long long milliseconds)
{
	static const char *const names[TIMERS] = {"tsc", "hpet", "pm", "rtc"};
	bool found = false;

	for (int timer = 0; timer < TIMERS; timer++) {
		if (!strcmp(name, names[timer]) || !strcmp(name, "all")) {
			machine.shift_ns[timer] += milliseconds * 1000000;
			found = true;
		}
	}
	return found;
}

static bool obey(const char *line)
{
	char word[16];
	long long number;

	if (!strncmp(line, "type ", 5))
		return type_text(line + 5);
	if (!strncmp(line, "keys ", 5))
		return type_scancodes(line + 5);
	if (sscanf(line, "shift %15s %lld", word, &number) == 2)
		return shift(word, number);
	if (sscanf(line, "cpus %15s", word) == 1)
		machine.cpu_missing = !strcmp(word, "missing");
	else if (sscanf(line, "keyboard %15s", word) == 1)
		machine.keyboard_missing = !strcmp(word, "missing");
	else if (sscanf(line, "tpm %15s", word) == 1)
		tpm_missing = !strcmp(word, "missing");
	else
		return sscanf(line, "rtc-mode %hhu", &machine.rtc_mode) == 1;
	return true;
}

static struct mailbox *map_mailbox(const char *path)
{
	int fd = open(path, O_RDWR | O_CREAT, 0600);
	void *page = MAP_FAILED;

	if (fd >= 0 && !ftruncate(fd, sizeof(struct mailbox)))
		page = mmap(NULL, sizeof(struct mailbox), PROT_READ | PROT_WRITE, MAP_SHARED,
			    fd, 0);
	if (page == MAP_FAILED)
		err(2, "%s", path);
	close(fd);
	return memset(page, 0, sizeof(struct mailbox));
}

/** Do as coreboot does, with one event in place of its files. */
static void boot(struct mailbox *mailbox, enum state order)
{
	struct event *event = &mailbox->events[mailbox->event_count++];
	uint8_t pcr[DIGEST_SIZE] = {0};
	br_sha256_context hash;

	strcpy(event->name, FIRMWARE_NAME);
	br_sha256_init(&hash);
	br_sha256_update(&hash, FIRMWARE_NAME, strlen(FIRMWARE_NAME));
	br_sha256_out(&hash, event->digest);
	if (!tpm_extend(MEASUREMENT_PCR, event->digest))
		errx(2, "no TPM answers at %s. Start swtpm there.", swtpm.sun_path);

	mailbox->state = order;
	module_serve(mailbox);
	if (!mailbox->version)
		errx(2, "the module did not start. Restart swtpm, as a reboot would.");

	br_sha256_init(&hash);
	br_sha256_update(&hash, pcr, sizeof(pcr));
	br_sha256_update(&hash, event->digest, DIGEST_SIZE);
	br_sha256_out(&hash, pcr);
	printf("SIMULATED measurement ");
	for (int i = 0; i < DIGEST_SIZE; i++)
		printf("%02x", pcr[i]);
	printf("\n");
}

int main(int argc, char **argv)
{
	enum state order = STATE_START;
	char line[LINE_SIZE];

	for (; argc > 3; argc--, argv++) {
		if (!strcmp(argv[1], "--virtual-time"))
			machine.virtual_time = true;
		else if (!strcmp(argv[1], "--forget-owner"))
			order = STATE_START_UNOWNED;
		else
			break;
	}
	if (argc != 3 || strlen(argv[2]) >= sizeof(swtpm.sun_path))
		errx(2, "usage: [--virtual-time] [--forget-owner] MAILBOX SWTPM_SOCKET");
	strcpy(swtpm.sun_path, argv[2]);
	setvbuf(stdin, NULL, _IONBF, 0);
	setvbuf(stdout, NULL, _IOLBF, 0);
	machine.report = report;

	struct mailbox *mailbox = map_mailbox(argv[1]);
	boot(mailbox, order);
	for (;;) {
		module_serve(mailbox);
		if (poll(&(struct pollfd){.events = POLLIN}, 1, 1) <= 0)
			continue;
		if (!fgets(line, sizeof(line), stdin))
			return 0;
		line[strcspn(line, "\n")] = 0;
		puts(obey(line) ? "ok" : "not understood");
	}
}
