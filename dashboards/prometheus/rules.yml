# Generated from Tunic's host/tunic/src/status/alerts.toml by `make dashboards`.
---
groups:
- name: tunic-availability
  rules:
  - alert: TunicNoHosts
    expr: absent(up{job="tunic"})
    for: 5m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: Prometheus knows no host of the fleet
      runbook_url: runbooks.md#tunicnohosts
  - alert: TunicHostDown
    expr: up{job="tunic"} == 0
    for: 3m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: '{{ $labels.instance }} does not answer'
      runbook_url: runbooks.md#tunichostdown
  - alert: TunicCollectorStale
    expr: ((time() - tunic_status_timestamp_seconds{job="tunic"} > 180) or (up{job="tunic"}
      == 1 unless on (instance) tunic_status_timestamp_seconds{job="tunic"}))
    for: 3m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: '{{ $labels.instance }} has no current metrics of its nodes'
      runbook_url: runbooks.md#tuniccollectorstale
  - alert: TunicNodeDown
    expr: tunic_node_up{job="tunic"} == 0
    for: 3m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: '{{ $labels.node }} on {{ $labels.instance }} is down'
      runbook_url: runbooks.md#tunicnodedown
  - alert: TunicCutOff
    expr: ((time() - tunic_consensus_expiry_timestamp_seconds{job="tunic"} > 3600)
      or (tunic_bootstrapped{job="tunic"} == 0)) unless on (instance, node) (tunic_node_info{job="tunic",role="client"}
      == 1) unless on (instance, node) (max_over_time(tunic_hibernating{job="tunic"}[10800s])
      == 1)
    for: 15m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: '{{ $labels.node }} on {{ $labels.instance }} runs, but does not reach the network'
      runbook_url: runbooks.md#tuniccutoff
  - alert: TunicTransportDown
    expr: tunic_node_transport_up{job="tunic"} == 0
    for: 3m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: The obfs4 of {{ $labels.node }} on {{ $labels.instance }} is down
      runbook_url: runbooks.md#tunictransportdown
  - alert: TunicCannotRestart
    expr: tunic_onion_can_restart{job="tunic"} == 0
    for: 15m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: '{{ $labels.node }} on {{ $labels.instance }} would not start again'
      runbook_url: runbooks.md#tuniccannotrestart
  - alert: TunicRestartLoop
    expr: increase(tunic_node_restarts_total{job="tunic"}[900s]) >= 3
    for: 1m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: '{{ $labels.node }} on {{ $labels.instance }} keeps restarting'
      runbook_url: runbooks.md#tunicrestartloop
  - alert: TunicDiskFull
    expr: tunic_node_disk_available_bytes{job="tunic"} < 268435456
    for: 3m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: The disk of {{ $labels.node }} on {{ $labels.instance }} is full, or nearly
      runbook_url: runbooks.md#tunicdiskfull
  - alert: TunicHibernating
    expr: tunic_hibernating{job="tunic"} == 1
    for: 1m
    labels:
      job: tunic
      severity: info
    annotations:
      summary: '{{ $labels.node }} on {{ $labels.instance }} hibernates, to keep within its AccountingMax'
      runbook_url: runbooks.md#tunichibernating
  - alert: TunicStandbyMissing
    expr: (tunic_standby_wanted{job="tunic"} == 1) unless on (identity) ( (tunic_standby_ready{job="tunic"}
      == 1) unless on (identity, instance) tunic_standby_wanted{job="tunic"} ) and on () (count(up{job="tunic"}
      unless on (instance) tunic_gateway_sync_timestamp_seconds{job="tunic"}) > 1)
    for: 15m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: No other host could take over {{ $labels.node }} on {{ $labels.instance }}
      runbook_url: runbooks.md#tunicstandbymissing
- name: tunic-relaying
  rules:
  - alert: TunicNotRunning
    expr: tor_relay_flag{job="tunic",type="Running"} == 0 and on (instance, node) (tunic_node_info{job="tunic",role=~"relay|authority"}
      == 1) unless on (instance, node) (max_over_time(tunic_hibernating{job="tunic"}[10800s])
      == 1)
    for: 15m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: The consensus does not list {{ $labels.node }} on {{ $labels.instance }} as Running
      runbook_url: runbooks.md#tunicnotrunning
  - alert: TunicDescriptorRejected
    expr: tunic_descriptor_rejections{job="tunic"} > 0.49 * tunic_descriptor_answers{job="tunic"}
    for: 5m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: The authorities reject the descriptor of {{ $labels.node }} on {{ $labels.instance }}
      runbook_url: runbooks.md#tunicdescriptorrejected
  - alert: TunicOrPortUnreachable
    expr: ((tunic_orport_reachable{job="tunic"} == 0) or ( tunic_orport_reachable{job="tunic"} and on
      (instance, node, orport) (probe_success{job="tunic"} == 0))) and on (instance, node) (tunic_bootstrapped{job="tunic"}
      == 1) unless on (instance, node) (max_over_time(tunic_hibernating{job="tunic"}[10800s])
      == 1)
    for: 20m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: The IPv{{ $labels.ip_version }} ORPort of {{ $labels.node }} on {{ $labels.instance }}
        cannot be reached from outside
      runbook_url: runbooks.md#tunicorportunreachable
  - alert: TunicBadExit
    expr: tunic_relay_flag{job="tunic",type="BadExit"} == 1
    for: 5m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: '{{ $labels.node }} on {{ $labels.instance }} has the BadExit flag'
      runbook_url: runbooks.md#tunicbadexit
  - alert: TunicVersionObsolete
    expr: tunic_version_obsolete{job="tunic"} == 1
    for: 15m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: The authorities no longer recommend the tor of {{ $labels.node }} on {{ $labels.instance
        }}
      runbook_url: runbooks.md#tunicversionobsolete
  - alert: TunicSybilFlag
    expr: tor_relay_flag{job="tunic",type="Sybil"} == 1
    for: 15m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: '{{ $labels.node }} on {{ $labels.instance }} has the Sybil flag'
      runbook_url: runbooks.md#tunicsybilflag
  - alert: TunicFlagLost
    expr: ((tor_relay_flag{job="tunic",type=~"Exit|Fast|Guard"} == 0 and max_over_time(tor_relay_flag{job="tunic",type=~"Exit|Fast|Guard"}[86400s])
      == 1) or (tunic_relay_flag{job="tunic",type="SGX"} == 0 and max_over_time(tunic_relay_flag{job="tunic",type="SGX"}[86400s])
      == 1)) and on (instance, node) (tor_relay_flag{job="tunic",type="Running"} == 1) unless on (instance,
      node) (max_over_time(tunic_hibernating{job="tunic"}[10800s]) == 1)
    for: 15m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: '{{ $labels.node }} on {{ $labels.instance }} has lost the {{ $labels.type }} flag'
      runbook_url: runbooks.md#tunicflaglost
  - alert: TunicPortsExhausted
    expr: increase(tor_relay_load_tcp_exhaustion_total{job="tunic"}[900s]) >= 1
    for: 1m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: '{{ $labels.node }} on {{ $labels.instance }} finds no free port for its connections'
      runbook_url: runbooks.md#tunicportsexhausted
  - alert: TunicDnsTimeouts
    expr: (sum without (action, reason, type) (increase(tor_relay_exit_dns_error_total{job="tunic",reason="tor_timeout"}[900s]))
      >= 25) / sum without (action, reason, type) (increase(tor_relay_exit_dns_query_total{job="tunic"}[900s]))
      > 0.015
    for: 15m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: '{{ $value | humanizePercentage }} of the DNS queries of {{ $labels.node }} on {{ $labels.instance
        }} time out'
      runbook_url: runbooks.md#tunicdnstimeouts
  - alert: TunicOnionskinsDropped
    expr: (sum without (action, reason, type) (increase(tor_relay_load_onionskins_total{job="tunic",action="dropped"}[900s]))
      >= 25) / sum without (action, reason, type) (increase(tor_relay_load_onionskins_total{job="tunic"}[900s]))
      > 0.005
    for: 15m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: '{{ $labels.node }} on {{ $labels.instance }} drops {{ $value | humanizePercentage }} of
        its circuit handshakes'
      runbook_url: runbooks.md#tuniconionskinsdropped
  - alert: TunicHeapNearlyFull
    expr: tunic_enclave_heap_bytes{job="tunic"} > 0.65 * tunic_enclave_size_bytes{job="tunic"}
    for: 5m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: The heap of {{ $labels.node }} on {{ $labels.instance }} nearly fills its enclave
      runbook_url: runbooks.md#tunicheapnearlyfull
  - alert: TunicOutOfMemory
    expr: ((increase(tor_relay_load_oom_bytes_total{job="tunic"}[900s]) >= 1) or (increase(tunic_connections_refused_total{job="tunic"}[900s])
      >= 25))
    for: 1m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: '{{ $labels.node }} on {{ $labels.instance }} drops circuits or connections for lack of
        memory'
      runbook_url: runbooks.md#tunicoutofmemory
  - alert: TunicLookupsRefused
    expr: increase(tunic_hsdir_refused_total{job="tunic"}[900s]) >= 25
    for: 15m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: '{{ $labels.node }} on {{ $labels.instance }} refuses onion-service lookups'
      runbook_url: runbooks.md#tuniclookupsrefused
  - alert: TunicDescriptorsEvicted
    expr: increase(tunic_hsdir_evictions_total{job="tunic"}[900s]) >= 25
    for: 15m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: '{{ $labels.node }} on {{ $labels.instance }} drops onion descriptors for lack of room'
      runbook_url: runbooks.md#tunicdescriptorsevicted
  - alert: TunicCertificateNotRenewed
    expr: (tunic_certificate_expiry_timestamp_seconds{job="tunic"} - time()) < 72000
    for: 15m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: '{{ $labels.node }} on {{ $labels.instance }} has not renewed its {{ $labels.type }} certificate:
        {{ $value | humanizeDuration }} left'
      runbook_url: runbooks.md#tuniccertificatenotrenewed
  - alert: TunicCertificateExpiring
    expr: (tunic_certificate_expiry_timestamp_seconds{job="tunic"} - time()) < 21600
    for: 5m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: The {{ $labels.type }} certificate of {{ $labels.node }} on {{ $labels.instance }} has
        {{ $value | humanizeDuration }} left
      runbook_url: runbooks.md#tuniccertificateexpiring
- name: tunic-attestation
  rules:
  - alert: TunicMeasurementNotInPolicy
    expr: tunic_measurement_accepted{job="tunic"} == 0
    for: 5m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: The policy does not accept the build of {{ $labels.node }} on {{ $labels.instance }}
      runbook_url: runbooks.md#tunicmeasurementnotinpolicy
  - alert: TunicNotAttested
    expr: tunic_attestation_info{job="tunic",verdict!~"attested|measurement"} == 1
    for: 5m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: The evidence of {{ $labels.node }} on {{ $labels.instance }} fails the check {{ $labels.verdict
        }}
      runbook_url: runbooks.md#tunicnotattested
  - alert: TunicTcbOutOfDate
    expr: tunic_tcb_info{job="tunic",status=~"OutOfDate|OutOfDateConfigurationNeeded"} == 1
    for: 5m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: The CPU of {{ $labels.node }} on {{ $labels.instance }} is {{ $labels.status }}
      runbook_url: runbooks.md#tunictcboutofdate
  - alert: TunicTcbNotAccepted
    expr: tunic_node_tcb_accepted{job="tunic",evaluation="current"} == 0
    for: 5m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: 'The policy refuses the TCB of {{ $labels.node }} on {{ $labels.instance }}, at the latest
        when any grace ends: {{ $labels.why }}'
      runbook_url: runbooks.md#tunictcbnotaccepted
  - alert: TunicTcbRecoveryAhead
    expr: tunic_node_tcb_accepted{job="tunic",evaluation="early"} == 0 and on (instance, node) (tunic_node_tcb_accepted{job="tunic",evaluation="current"}
      == 1)
    for: 15m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: '{{ $labels.node }} on {{ $labels.instance }} will be refused by Intel''s newest TCB evaluation:
        {{ $labels.why }}'
      runbook_url: runbooks.md#tunictcbrecoveryahead
  - alert: TunicPccsDown
    expr: tunic_sgx_pccs_up{job="tunic"} == 0
    for: 15m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: '{{ $labels.instance }} gets no certificate from its PCCS'
      runbook_url: runbooks.md#tunicpccsdown
  - alert: TunicPckCacheExpiring
    expr: (tunic_sgx_certificate_expiry_timestamp_seconds{job="tunic"} - time()) < 604800
      and on (instance) (tunic_sgx_pccs_up{job="tunic"} == 0)
    for: 15m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: Without its PCCS, {{ $labels.instance }} can quote for {{ $value | humanizeDuration }}
        left
      runbook_url: runbooks.md#tunicpckcacheexpiring
  - alert: TunicCollateralExpiring
    expr: (tunic_collateral_expiry_timestamp_seconds{job="tunic"} - time()) < 604800
    for: 15m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: The collateral of {{ $labels.node }} on {{ $labels.instance }} has {{ $value | humanizeDuration
        }} left
      runbook_url: runbooks.md#tuniccollateralexpiring
  - alert: TunicPolicyExpiring
    expr: (tunic_policy_expiry_timestamp_seconds{job="tunic"} - time()) < 1209600
    for: 15m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: The policy of {{ $labels.node }} on {{ $labels.instance }} has {{ $value | humanizeDuration
        }} left
      runbook_url: runbooks.md#tunicpolicyexpiring
  - alert: TunicMeasurementExpiring
    expr: (tunic_measurement_expiry_timestamp_seconds{job="tunic"} - time()) < 604800
    for: 15m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: 'The policy is withdrawing the build of {{ $labels.node }} on {{ $labels.instance }}: {{
        $value | humanizeDuration }} left'
      runbook_url: runbooks.md#tunicmeasurementexpiring
  - alert: TunicSgxUnavailable
    expr: tunic_sgx_support{job="tunic"} == 0 and on (instance) (tunic_node_info{job="tunic",platform="sgx"}
      == 1)
    for: 5m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: 'SGX on {{ $labels.instance }} lacks: {{ $labels.part }}'
      runbook_url: runbooks.md#tunicsgxunavailable
- name: tunic-clock
  rules:
  - alert: TunicClockWrong
    expr: tunic_clock_skew_seconds{job="tunic"} > 300
    for: 5m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: The clock of {{ $labels.node }} on {{ $labels.instance }} is {{ $value | humanizeDuration
        }} {{ $labels.direction }}
      runbook_url: runbooks.md#tunicclockwrong
  - alert: TunicClockTampered
    expr: increase(tunic_clock_tampering_total{job="tunic"}[900s]) >= 1
    for: 1m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: 'The firmware''s clock of {{ $labels.node }} on {{ $labels.instance }} has caught out:
        {{ $labels.source }}'
      runbook_url: runbooks.md#tunicclocktampered
  - alert: TunicClockLapsing
    expr: tunic_clock_anchor_age_seconds{job="tunic"} > 0.6 * tunic_clock_anchor_max_age_seconds{job="tunic"}
    for: 5m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: No time server answers {{ $labels.node }} on {{ $labels.instance }}, which stops when its
        anchor lapses
      runbook_url: runbooks.md#tunicclocklapsing
- name: tunic-tunnels
  rules:
  - alert: TunicTunnelDown
    expr: tunic_tunnel_up{job="tunic"} == 0
    for: 3m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: '{{ $labels.node }} on {{ $labels.instance }} has no session with its gateway'
      runbook_url: runbooks.md#tunictunneldown
  - alert: TunicForwarderDown
    expr: ((tunic_forwarder_up{job="tunic"} == 0) or (tunic_forwarder_link_up{job="tunic"} == 0))
    for: 3m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: The forwarder of {{ $labels.instance }} does not answer, or has no link
      runbook_url: runbooks.md#tunicforwarderdown
  - alert: TunicNotAdmitted
    expr: tunic_gateway_node_info{job="tunic",verdict!="admitted"} == 1
    for: 5m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: '{{ $labels.node }} is {{ $labels.verdict }} at the gateway {{ $labels.instance }}'
      runbook_url: runbooks.md#tunicnotadmitted
  - alert: TunicGatewayStale
    expr: time() - tunic_gateway_sync_timestamp_seconds{job="tunic"} > 300
    for: 3m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: The gateway {{ $labels.instance }} has stopped verifying its nodes
      runbook_url: runbooks.md#tunicgatewaystale
- name: tunic-web
  rules:
  - alert: TunicBackEndDown
    expr: tunic_web_back_end_up{job="tunic"} == 0
    for: 3m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: The back end of {{ $labels.node }} on {{ $labels.instance }} takes no connection
      runbook_url: runbooks.md#tunicbackenddown
  - alert: TunicWebNameNotCertified
    expr: tunic_node_name_certified{job="tunic"} == 0
    for: 5m
    labels:
      job: tunic
      severity: critical
    annotations:
      summary: The TLS certificate of {{ $labels.node }} on {{ $labels.instance }} lacks the name {{ $labels.web_name
        }}
      runbook_url: runbooks.md#tunicwebnamenotcertified
  - alert: TunicRenewalFailing
    expr: ((tunic_acme_ok{job="tunic"} == 0) or (time() - tunic_acme_timestamp_seconds{job="tunic"} >
      21600))
    for: 15m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: The TLS certificate of {{ $labels.node }} on {{ $labels.instance }} is not being renewed
      runbook_url: runbooks.md#tunicrenewalfailing
  - alert: TunicWebCertificateExpiring
    expr: (tunic_web_certificate_expiry_timestamp_seconds{job="tunic"} - time()) < 864000
    for: 15m
    labels:
      job: tunic
      severity: warning
    annotations:
      summary: The TLS certificate of {{ $labels.node }} on {{ $labels.instance }} has {{ $value | humanizeDuration
        }} left
      runbook_url: runbooks.md#tunicwebcertificateexpiring
