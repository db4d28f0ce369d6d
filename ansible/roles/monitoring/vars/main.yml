---
monitoring_exporter_dir: /etc/tunic-exporter

# The certificate names the address, so a new address gets a new file.
monitoring_exporter_identity: "{{ monitoring_exporter_dir }}/{{ monitoring_address | replace(':', '_') }}"

# Prometheus renames a metric's label that a target has too, and the rules would then miss it.
monitoring_reserved_labels:
  [action, alertname, check, contact, device, direction, identity, instance, job, measurement, mode, nickname, node,
   onion, part, platform, reason, result, role, severity, state, status, type, verdict]

# Each end pins the other's certificate, so there is no authority to keep and nothing to renew.
monitoring_make_certificate:
  [openssl, req, -config, /dev/null, -x509, -days, "36500", -newkey, ec, -pkeyopt, "ec_paramgen_curve:P-256", -noenc,
   -addext, "basicConstraints=critical,CA:FALSE"]
