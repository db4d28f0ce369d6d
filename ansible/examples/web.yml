---
# TLS that ends inside an enclave: one node serves files, and one stands before an HTTP server.
tunic:
  vars:
    tunic_policy: net/policy.json
    tunic_policy_root: ROOT
    tunic_release: 0.1.0
    tunic_package_dir: deb
    tunic_pccs_url: https://pccs.example.org:8081
  hosts:
    www.example.org:
      tunic_instances:
        - name: site
          role: web
          web:
            names: [example.org, www.example.org]
            files: /var/www/html
    shop.example.org:
      tunic_instances:
        - name: shop
          role: web
          web:
            names: [shop.example.org]
            http: 127.0.0.1:8080
