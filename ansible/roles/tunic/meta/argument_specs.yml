---
# The one place that gives each variable its type and default. The plan reads this file.
argument_specs:
  main:
    short_description: Deploy attested Tor nodes
    description:
      - Every other entry point takes these variables too.
      - The roles C(forwarder), C(gateway) and C(web) list further ones.
      - Paths are on the controller, and relative ones start from the inventory's folder.
    options:
      tunic_policy:
        type: str
        default: policy.json
        description: The signed policy, from C(tunic policy init) or from its signers.
      tunic_policy_url:
        type: str
        description:
          - Where other signers publish the policy. The controller then keeps its copy in C(tunic_policy).
          - Each playbook that hands out the policy first asks for a newer one. It never takes a lower
            version, and goes on with its copy if it gets none.
      tunic_policy_root:
        type: str
        required: true
        description: The root that the policy must be under. Nodes keep it for life.
      tunic_release:
        type: str
        description:
          - The version that new nodes run, and that the upgrade playbook moves to.
          - The default is the one that C(tunic policy release) has put into the policy.
      tunic_package_dir:
        type: str
        description: The folder of the packages from C(make deb). Without it, hosts ask apt.
      tunic_apt_url:
        type: str
        description:
          - Without O(tunic_package_dir), the address of a repository from C(make apt-repo).
          - Hosts install from it, and the controller fetches the releases that it has to measure.
      tunic_apt_key:
        type: str
        description: The file of that repository's public key, in ASCII armor.
      tunic_platform:
        type: str
        default: sgx
        choices: [sgx, direct, native]
        description: C(direct) and C(native) are SIMULATED and protect nothing.
      tunic_simulated_vendor:
        type: str
        description: On a simulated platform, the folder from C(tunic simulate vendor).
      tunic_command:
        type: str
        default: tunic
        description: The controller's own C(tunic), which checks torrcs and verifies evidence.
      tunic_records:
        type: str
        description:
          - The folder in which the controller notes each identity and where it runs.
          - The default is C(records) beside the policy. Keep it in version control.
      tunic_adopt_imported:
        type: bool
        default: false
        description: After the records were lost, accept imported identities that the hosts show.
      tunic_pccs_url:
        type: str
        description: The PCCS that has the hosts' certificates, and their collateral if O(tunic_collateral_url) fails.
      tunic_collateral_url:
        type: str
        description: >-
          Where the hosts and the controller ask for collateral first. On SGX the default is Intel's service, which
          lists every CPU model. The empty text leaves it to the PCCS.
      tunic_controller_pccs_url:
        type: str
        description: The controller's PCCS, if it is not O(tunic_pccs_url).
      tunic_pccs_ca:
        type: str
        description: For a PCCS with a CA of its own, a PEM file with that CA's certificate.
      tunic_collateral:
        type: str
        description: A bundle to use as it is, for a controller that reaches no PCCS.
      tunic_reach_orports:
        type: bool
        default: true
        description:
          - Whether the controller can connect to the relays' ORPorts, and to the web nodes.
          - If not, it verifies the evidence that the host hands over, which may be stale.
      tunic_health_timeout:
        type: int
        default: 600
        description: Seconds that a host's nodes get to become healthy.
      tunic_health_settle:
        type: int
        default: 30
        description: Seconds that they must then stay up before a roll goes on.
      tunic_onion_key_timeout:
        type: int
        default: 21600
        description: Seconds that an upgrade or a rollback waits for the relays' new onion keys.
      tunic_urgent:
        type: bool
        default: false
        description:
          - Whether an upgrade or a rollback goes on without that wait.
          - Relays then fail handshakes until clients have their new keys, which can take hours.

      tunic_labels:
        type: dict
        description: Labels that the monitoring role puts on all of the host's metrics.

      tunic_relays_per_address:
        type: int
        default: 1
        description: Without O(tunic_instances), how many instances each address gets.
      tunic_max_addresses:
        type: int
        default: 1
        description: Without O(tunic_instances), how many of the host's IPv4 addresses to use.
      tunic_family_keys:
        type: str
        description:
          - The folder of C(FAMILY.secret_family_key) and C(FAMILY.public_family_id).
          - A missing pair is made. The default is O(tunic_records); relayor's is C(~/.tor).
      tunic_family_members:
        type: list
        elements: str
        default: []
        description: Fingerprints of your relays outside this inventory, for MyFamily.
      tunic_exit_notice:
        type: bool
        default: true
        description: Whether the first exit on each address serves a notice page on port 80.
      tunic_exit_notice_file:
        type: str
        description: An HTML page to serve in place of the built-in one.
      tunic_abuse_contact:
        type: str
        description: Where the built-in notice sends complaints. The default is O(tunic_contact).

      tunic_role: &role
        type: str
        default: relay
        choices: [relay, bridge, authority, onion, web, tls]
        description: Fixed for the life of an identity. An exit is a relay.
      tunic_nickname: &nickname
        type: str
        description: Cut to 19 letters and digits, as tor demands. The default is the name.
      tunic_contact: &contact
        type: str
        description: ContactInfo. Any text; mark it C(!unsafe) if it holds template syntax.
      tunic_address: &address
        type: str
        description: The IPv4 address to bind and announce. The default is the first public one.
      tunic_public_address: &public_address
        type: str
        description: Behind NAT, the IPv4 address to announce.
      tunic_ipv6: &ipv6
        type: bool
        default: true
        description: Whether to listen on IPv6 too, if the host has it.
      tunic_address6: &address6
        type: str
        description: By default the host's nth IPv6 address goes with its nth IPv4 address.
      tunic_or_port: &or_port
        type: int
        description:
          - The ORPort. Instances on one address count up from a port that is set for the host.
          - By default each takes the lowest free port from 9001, and keeps it.
      tunic_metrics_port: &metrics_port
        type: int
        description: The MetricsPort on 127.0.0.1, counted in the same way from 33300.
      tunic_exit: &exit
        type: bool
        default: false
        description: Whether a relay is an exit.
      tunic_exit_policy: &exit_policy
        type: list
        elements: str
        description: An exit's ExitPolicy lines. The default is tor's reduced policy.
      tunic_exit_addresses: &exit_addresses
        type: list
        elements: str
        description: An IPv4 address of the host, an IPv6 one, or both, for exit traffic alone.
      tunic_ipv6_exit: &ipv6_exit
        type: bool
        default: true
        description: Whether an exit that has IPv6 exits over it.
      tunic_family: &family
        type: str
        default: main
        description: Relays that share this name are one family. The empty text means none.
      tunic_standby: &standby
        type: bool
        default: true
        description: Whether another host keeps a dormant copy of the identity.
      tunic_standby_host: &standby_host
        type: str
        description: That host. By default, the deploy playbook spreads the standbys evenly.
      tunic_options: &options
        type: dict
        description:
          - Further torrc options. A list gives a line for each item, and null gives none.
          - An instance's are merged over the host's, and both replace the role's own lines.
      tunic_cpus: &cpus
        type: str
        description: The CPUs to run on, such as C(0-3,8).
      tunic_tunnel_gateway: &tunnel_gateway
        type: str
        description:
          - Turns secureTCP on, through the gateway with this name in the inventory. The empty text
            means none.
          - O(tunic_address) and O(tunic_address6) then come from that gateway's networks, and the
            host needs a forwarder.
      tunic_tunnel_port: &tunnel_port
        type: int
        description: The tunnel's UDP port at the forwarder, counted like the ORPort from 51821.
      tunic_tunnel_stack: &tunnel_stack
        type: str
        default: smoltcp
        choices: [smoltcp, mtcp]
        description: secureTCP's TCP/IP stack. C(mtcp) needs a release that is built with it.
      tunic_tunnel_mtu: &tunnel_mtu
        type: int
        default: 1420
        description: The MTU inside the tunnel, from 1280 to 1420.

      tunic_acme_email: &acme_email
        type: str
        description:
          - Has the web nodes get and renew their certificates by ACME, under this address. With it
            you accept the CA's terms of service.
          - An empty one turns that off.
      tunic_acme_server: &acme_server
        type: str
        default: https://acme-v02.api.letsencrypt.org/directory
        description: The CA's ACME directory.
      tunic_acme_webroot: &acme_webroot
        type: str
        description:
          - The folder that your own server on port 80 serves. Challenges go below it, in
            C(.well-known/acme-challenge).
          - Without it, certbot listens on port 80 itself while it renews.
      tunic_acme_options: &acme_options
        type: list
        elements: str
        description: More arguments for C(certbot certonly), such as those of a DNS plugin.

      tunic_instances:
        type: list
        elements: dict
        description:
          - The host's instances. Each key below overrides the host's variable of the same name.
          - The default is one instance that is named after the host. An empty list leaves a host
            that only keeps standbys.
        options:
          name:
            type: str
            required: true
            description: Unique in the fleet. Up to 25 small letters, digits, C(-) and C(_).
          role: *role
          nickname: *nickname
          contact: *contact
          address: *address
          public_address: *public_address
          ipv6: *ipv6
          address6: *address6
          or_port: *or_port
          metrics_port: *metrics_port
          exit: *exit
          exit_policy: *exit_policy
          exit_addresses: *exit_addresses
          ipv6_exit: *ipv6_exit
          family: *family
          standby: *standby
          standby_host: *standby_host
          options: *options
          cpus: *cpus
          tunnel_gateway: *tunnel_gateway
          tunnel_port: *tunnel_port
          tunnel_stack: *tunnel_stack
          tunnel_mtu: *tunnel_mtu
          acme_email: *acme_email
          acme_server: *acme_server
          acme_webroot: *acme_webroot
          acme_options: *acme_options
          web:
            type: dict
            description:
              - For the role web. It needs one of C(files), C(http) and C(tcp).
              - For the role tls it has only C(names).
            options:
              names:
                type: list
                elements: str
                required: true
                description: The DNS names and IP addresses to ask a certificate for.
              port:
                type: int
                default: 443
                description: The port on the instance's addresses.
              files:
                type: str
                description: A folder on the host to serve, outside C(/home) and C(/tmp).
              http:
                type: str
                description: The C(IP:PORT), C(localhost:PORT) or C(unix:PATH) of an HTTP server.
              tcp:
                type: str
                description: The same for a server that gets the decrypted stream.
              alpn:
                type: list
                elements: str
                description: With C(tcp), the protocols that the server speaks, such as C(h2).
              max_connections:
                type: int
                description: How many clients it serves at once.
              idle_seconds:
                type: int
                description: How long a connection may be silent.
          public_or_port:
            type: int
            description: Behind NAT, the port to announce, if it is not the one bound.
          dir_port:
            type: int
            description: The DirPort, or 0 for none. An authority's is counted from 9030.
          obfs4_port:
            type: int
            description: For a bridge, the port on which obfs4proxy listens, outside the enclave.
          transport:
            type: dict
            description: For a bridge, another pluggable transport, in place of I(obfs4_port).
            options:
              name:
                type: str
                required: true
                description: Its name in a bridge line, such as C(webtunnel).
              command:
                type: str
                required: true
                description: Its program, which you install, and any arguments.
              port:
                type: int
                required: true
                description: Where it listens.
              address:
                type: str
                description: The IPv4 address where it listens, if not the instance's.
              options:
                type: dict
                description: What C(ServerTransportOptions) would give it, such as C(url).
          ext_or_port:
            type: int
            description: The ExtORPort on 127.0.0.1 for a bridge's transport. Counted from 33500.
          services:
            type: list
            elements: dict
            description: The onion services of an instance in the onion role.
            options:
              name:
                type: str
                required: true
                description: A new name is a new address. To migrate, use the old folder's name.
              ports:
                type: list
                elements: str
                required: true
                description: HiddenServicePort lines, such as C(80 127.0.0.1:8080).
              clients:
                type: dict
                description:
                  - Each client's C(descriptor:x25519:KEY), from C(tunic onion-client add). A
                    service that has never had one is public.
              public:
                type: bool
                description: Opens a service that has had clients to everyone.
              onionbalance:
                type: list
                elements: str
                description: The addresses of the OnionBalance front ends that it is a back end of.
              options:
                type: dict
                description: Further HiddenService options.
          replaces:
            type: str
            description:
              - The plain tor on this host that the migrate playbook replaces. It is C(default), or
                a folder in C(/etc/tor/instances), such as relayor's C(198.51.100.7_9000).
          offline_keys:
            type: str
            description:
              - For importing, the folder that holds the offline master key.
              - The default is relayor's, C(~/.tor/offlinemasterkeys/HOST-REPLACES).

  plan:
    short_description: Validate the inventory against the host, and set tunic_nodes and tunic_standbys
    options: {}
  authorities:
    short_description: Make the keys of a private network's authorities
    options: {}
  standbys:
    short_description: Bring every standby up to date
    options: {}
  before_roll:
    short_description: Plan the upgrade, rollback, migrate or maintain that tunic_goal names
    options: {}
  switch:
    short_description: Carry out a planned upgrade or rollback, behind the health gate
    options: {}
  after_roll:
    short_description: Bring every standby up to date, and show the table of nodes
    options: {}
  restore:
    short_description: Bring identities to the host that the inventory now gives them
    options: {}

  migrate:
    short_description: Replace plain tors
    options:
      tunic_migrate_identity:
        type: str
        required: true
        choices: [import, new]
        description:
          - C(import) keeps the fingerprint and its reputation. The evidence says for good that the
            keys have been outside an enclave, and the policy must allow that.
          - C(new) makes keys inside the enclave, and the relay starts without reputation.
      tunic_migrate_passphrase_file:
        type: str
        description: Holds the passphrase of encrypted offline master keys.

  unmigrate:
    short_description: Put plain tors back
    options:
      tunic_unmigrate:
        type: list
        elements: str
        default: [all]
        description: The names of the instances, or C(all).

  maintain:
    short_description: Update a host's firmware
    options:
      tunic_maintain_packages:
        type: list
        elements: str
        description: Packages to install or upgrade first, such as a kernel.
      tunic_maintain_tasks:
        type: str
        description: A file of tasks to run on the drained host, such as a BIOS update.
      tunic_maintain_without_standby:
        type: bool
        default: false
        description: Go on with identities that have no current standby on another machine, and may be lost for good.
      tunic_maintain_reboot_timeout:
        type: int
        default: 900
        description: Seconds that the host gets to come back.

  verify:
    short_description: Verify every node's evidence
    options:
      tunic_verify_quotes:
        type: str
        description: A folder in which to save C(NAME.quote), for C(gramine-sgx-quote-view).

  remove:
    short_description: Take instances or a release off the hosts
    options:
      tunic_remove:
        type: list
        elements: str
        description: The names of the instances, or C(all) for those of the hosts in the play.
      tunic_purge:
        type: bool
        default: false
        description: Whether to delete their keys, standbys and records too. It cannot be undone.
      tunic_remove_release:
        type: str
        description:
          - A version whose dormant folders and package to delete. It ends rollback to it.
          - C(others) is every version but O(tunic_release).
