/* Only opening the card takes privileges. */

#pragma once

/* Empties the capability sets of every thread, or ends the process. */
void capabilities_drop(void);
