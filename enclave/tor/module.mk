# Read after tor's own Makefile, in its build folder, so that the module is compiled with tor's
# flags and against tor's configuration. tor.mk supplies the TUNIC_ variables.

# Added to configure's, which hold _FORTIFY_SOURCE. On make's command line they would replace them.
CPPFLAGS += $(TUNIC_CPPFLAGS)

tunic_units := $(basename $(notdir $(sort $(wildcard $(TUNIC_DIR)/tunic/*.c))))
tunic_objects := $(tunic_units:%=tunic/%.o)
tunic_test_objects := $(patsubst %,tunic-testing/%.o,$(filter-out main,$(tunic_units)))
tunic_cflags := -Wall -Wextra -Wno-aggregate-return -Werror -MMD -MP

tunic/%.o: $(TUNIC_DIR)/tunic/%.c
	@mkdir -p $(@D)
	$(AM_V_CC)$(COMPILE) $(tunic_cflags) -c -o $@ $<

# tor's test build turns functions into pointers that tests can replace.
tunic-testing/%.o: $(TUNIC_DIR)/tunic/%.c
	@mkdir -p $(@D)
	$(AM_V_CC)$(COMPILE) $(TEST_CPPFLAGS) $(tunic_cflags) -c -o $@ $<

tunic-objects: $(tunic_objects) libtor.a

tunic-tor: $(tunic_objects) libtor.a $(TUNIC_RUST)
	$(AM_V_CCLD)$(src_app_tor_LINK) -Wl,--gc-sections $(tunic_objects) $(src_app_tor_LDADD) \
	  $(TUNIC_RUST) $(LIBS)

tunic-test: $(src_test_test_OBJECTS) $(tunic_test_objects) src/test/libtor-testing.a $(TUNIC_RUST)
	$(AM_V_CCLD)$(src_test_test_LINK) $(src_test_test_OBJECTS) $(tunic_test_objects) \
	  $(src_test_test_LDADD) $(TUNIC_RUST) $(LIBS)

.PHONY: tunic-objects
-include $(wildcard tunic/*.d tunic-testing/*.d)
