site_name: tieredmem
site_dir: build/site
strict: true
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options: {returns_named_value: false, returns_multiple_items: false}
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Overview: index.md
  - Start: start.md
  - How to:
      - Cache an API call: loading.md
      - Keep per-user state: keys.md
      - Store your own classes: values.md
      - Limit a rate: rates.md
      - Change data safely: concurrency.md
      - Keep a log: logs.md
      - Keep a leaderboard: rankings.md
      - Queue jobs and reminders: queues.md
      - Use threads and plain functions: threads.md
      - Keep a conversation: chat.md
      - Recall by keyword and meaning: recall.md
      - Use a vector index: vector-indexes.md
      - Give a bot a memory: agent.md
      - Add memory to an agent framework: agent-frameworks.md
      - Use a bot framework: frameworks.md
      - Use LangGraph and LangChain: langgraph.md
      - Move from another library: moving.md
      - Test a bot: testing.md
      - Size the tiers: sizing.md
      - Deploy several workers: running.md
      - Run on PostgreSQL or Redis: scaling.md
      - Monitor it: metrics.md
      - Answer an alert: alerts.md
      - Erase, export and encrypt: data.md
      - Back up and restore: backups.md
  - Reference:
      - Memory and namespaces: reference/memory.md
      - Logs, queues and results: reference/handles.md
      - Conversations: reference/chat.md
      - Long-term memory: reference/recall.md
      - AgentMemory and models: reference/agent.md
      - Adapters: reference/adapters.md
      - Errors and limits: reference/errors.md
      - Metrics: reference/metrics.md
      - Command line: cli.md
      - Export format: reference/export-format.md
  - Understand:
      - How it works: tiers.md
      - Guarantees: guarantees.md
      - Performance: performance.md
      - Internals: internals.md
