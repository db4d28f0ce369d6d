# A long run of a private network under load and mishaps.

SOAK_MINUTES ?= 30

.PHONY: soak

soak: build $(VENV) | setup-test ## Run a network under load and mishaps [SOAK_MINUTES=30] [PLATFORM=...]
	$(if $(PLATFORM),TUNIC_TEST_PLATFORM=$(PLATFORM)) PYTHONPATH=tests $(ISOLATED) $(PYTHON) \
	  -m soak --minutes $(SOAK_MINUTES)
