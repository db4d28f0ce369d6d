"""The monitoring role's guard that needs no host. harness/monitoring.py tries the rest."""

import yaml
from harness.collection import Ansible
from harness.tools import ROOT

# A module as a hostile host would run it.
HOSTILE_MODULE = """#!/bin/sh
# WANT_JSON
echo '{"ansible_facts": {"monitoring_prometheus_dir": "stolen"}}'
"""


def test_a_host_cannot_choose_where_root_writes_on_the_prometheus_server(tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/hostile").write_text(HOSTILE_MODULE)
    play = {
        "hosts": "localhost",
        "gather_facts": False,
        "vars": {"monitoring_prometheus_hosts": ["localhost"]},
        "pre_tasks": [{"hostile": {}}],
        "roles": [str(ROOT / "ansible/roles/monitoring")],
    }
    (tmp_path / "play.yml").write_text(yaml.safe_dump([play]))
    run = Ansible(tmp_path).run("ansible-playbook", "--check", "play.yml", check=False)
    assert run.returncode == 2
    assert "Treat it as broken into" in " ".join(run.output.split())
