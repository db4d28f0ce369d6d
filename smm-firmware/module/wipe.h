/* SPDX-License-Identifier: GPL-2.0-only */

#pragma once

#include <string.h>

/** Zero an object, even though nothing reads it again. */
#define WIPE(object)                                                \
	do {                                                        \
		memset(&(object), 0, sizeof(object));               \
		__asm__ volatile("" : : "r"(&(object)) : "memory"); \
	} while (0)
