# Builds and lints the Ansible collection.

# Ansible finds a collection only under this name.
COLLECTIONS := $(BUILD)/collections
WITH_ANSIBLE := env PYTHONWARNINGS=ignore PATH="$(CURDIR)/$(BUILD)/venv/bin:$$PATH" \
  ANSIBLE_COLLECTIONS_PATH="$(CURDIR)/$(COLLECTIONS)" ANSIBLE_HOME="$(CURDIR)/$(BUILD)/cache/ansible"

.PHONY: collection lint-ansible

collection: $(VENV) ## Build the Ansible collection's tarball
	$(WITH_ANSIBLE) ansible-galaxy collection build --force --output-path $(BUILD) ansible </dev/null

lint: lint-ansible

# ansible-lint writes beside what it checks, so it gets a copy.
lint-ansible: $(VENV)
	rm -rf $(COLLECTIONS) && mkdir -p $(COLLECTIONS)/ansible_collections/tunic
	cp -R ansible $(COLLECTIONS)/ansible_collections/tunic/fleet
	cd $(COLLECTIONS)/ansible_collections/tunic/fleet && \
	  $(WITH_ANSIBLE) ansible-lint --offline --strict --project-dir . </dev/null
	MYPYPATH=$(COLLECTIONS) $(PYTHON) -m mypy --package ansible_collections.tunic.fleet
