version: 1
log: access.jsonl
interval: 2s
sources:
  assistant:
    type: sql
    url_env: SYNC_DATABASE_URL
    # A change takes effect when it commits, which is a moment after the time that it records.
    lag: 1s
    documents: select id, tenant, folder_id as inherits, deleted, changed_at, previously_changed_at from documents
    grants: select document_id, user_id, group_id, link_hash as link_id, expires_at from grants
    users: >-
      select id, tenant, is_service as service, not active as disabled, changed_at, previously_changed_at from users
    memberships:
      - select group_id, user_id from memberships
      - select group_id, member_group_id from subgroups
    # For fingerprints. It comes from the source, and not from the chunks that the assistant searches.
    text: select id, coalesce(body, '') as text from documents
