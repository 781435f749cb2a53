create extension if not exists vector;

-- Who is who

create table users (
    id text primary key,
    tenant text not null,
    api_key_hash text not null unique,
    is_service boolean not null default false,
    active boolean not null default true,
    changed_at timestamptz not null default now(),
    previously_changed_at timestamptz
);

create table memberships (
    user_id text references users on delete cascade,
    group_id text,
    primary key (user_id, group_id)
);

create table subgroups (
    member_group_id text,
    group_id text,
    primary key (member_group_id, group_id)
);

-- Who may read what

-- A folder is a document with no body. Its grants hold for all that it contains.
create table documents (
    id text primary key,
    tenant text not null,
    folder_id text references documents,
    body text,
    deleted boolean not null default false,
    changed_at timestamptz not null default now(),
    previously_changed_at timestamptz
);

create table grants (
    document_id text not null references documents on delete cascade,
    user_id text references users on delete cascade,
    group_id text,
    link_hash text,
    expires_at timestamptz,
    check (num_nonnulls(user_id, group_id, link_hash) = 1)
);

-- What the assistant keeps

create table chunks (
    document_id text not null references documents on delete cascade,
    position integer not null,
    text text not null,
    embedding vector(4096) not null,
    primary key (document_id, position)
);

create table turns (
    id bigint generated always as identity primary key,
    user_id text not null references users on delete cascade,
    conversation text not null,
    question text not null,
    answer text not null,
    sources text[] not null
);

create index on turns (user_id, conversation);

-- Row-level security. The service says who is asking, and its queries need no filter of their own.

create function readable_documents() returns setof text
language sql stable security definer set search_path = public as $$
    with recursive
        asker as (select * from users where id = current_setting('app.user', true) and active),
        their_groups as (
            select group_id from memberships join asker on user_id = asker.id
            union
            select subgroups.group_id from subgroups join their_groups on member_group_id = their_groups.group_id
        ),
        granted as (
            select document_id as id from grants
            -- Not now(), which is when the transaction began: a grant may expire between then and the request's start.
            where (expires_at is null or statement_timestamp() < expires_at)
              and (user_id in (select id from asker)
                   or group_id in (select group_id from their_groups)
                   or link_hash = any (string_to_array(current_setting('app.links', true), ',')))
            union
            select documents.id from documents join granted on folder_id = granted.id
        )
    select documents.id from documents join granted using (id) join asker using (tenant) where not deleted
$$;

alter table documents enable row level security;
alter table chunks enable row level security;
alter table turns enable row level security;

create policy readable on documents using (id in (select readable_documents()));
create policy readable on chunks using (document_id in (select readable_documents()));
create policy own on turns using (user_id = current_setting('app.user', true));

grant select on users, documents, chunks to assistant_service;
grant select, insert on turns to assistant_service;

-- `ragtrace sync` reads the tables, and not readable_documents(), so a mistake in that function shows as a leak.
grant select on users, memberships, subgroups, documents, grants to assistant_sync;

-- The time of each change. With it, a request just before or after a change gets a sure verdict.

create function stamp() returns trigger language plpgsql as $$
begin
    -- now() is the same throughout a transaction, so all of its edits count as one change.
    if old.changed_at <> now() then
        new.previously_changed_at = old.changed_at;
    end if;
    new.changed_at = now();
    return new;
end $$;

create function stamp_user() returns trigger language plpgsql as $$
begin
    update users set changed_at = now() where id in (old.user_id, new.user_id);
    return null;
end $$;

create function stamp_document() returns trigger language plpgsql as $$
begin
    update documents set changed_at = now() where id in (old.document_id, new.document_id);
    return null;
end $$;

create trigger stamp before update on users for each row execute function stamp();
create trigger stamp before update on documents for each row execute function stamp();
create trigger stamp after insert or update or delete on memberships for each row execute function stamp_user();
create trigger stamp after insert or update or delete on grants for each row execute function stamp_document();
