# ray start --head --disable-usage-stats
# serve deploy deploy/ray-serve.yaml
# Ray settles whether it reports usage when the head starts, so no setting in this file can turn that off.
# Every node needs VOICE_SERVER_API_KEY and VOICE_SERVER_DATABASE_URL in its environment.
http_options:
  host: 0.0.0.0
  port: 8000

applications:
  - name: voice
    import_path: voice_server.cluster:application
    args:
      agent: /opt/voice-server/agent.py
      threads: 4
      media_ports: 40000-40199
    deployments:
      - name: voice-server
        autoscaling_config:
          min_replicas: 2
          max_replicas: 200
          # This block replaces the application's own, so it names the policy again.
          policy:
            policy_function: voice_server.cluster.autoscaling:replicas_wanted
