-- Two invented companies. Each user's API key is "key-" and the user's id.

insert into users (id, tenant, is_service, api_key_hash)
select id, tenant, is_service, encode(sha256(('key-' || id)::bytea), 'hex')
from (values
    ('analyst', 'acme', false),
    ('engineer', 'acme', false),
    ('intern', 'acme', false),
    ('helpdesk-bot', 'acme', true),
    ('buyer', 'globex', false)
) as people (id, tenant, is_service);

insert into memberships (user_id, group_id) values
    ('analyst', 'acme-payroll'),
    ('engineer', 'acme-engineering'),
    ('intern', 'acme-staff'),
    ('helpdesk-bot', 'acme-finance'),
    ('buyer', 'globex-staff');

insert into subgroups (member_group_id, group_id) values
    ('acme-payroll', 'acme-finance'),
    ('acme-finance', 'acme-staff'),
    ('acme-engineering', 'acme-staff');

insert into documents (id, tenant, folder_id, body) values
    ('acme/handbook', 'acme', null, null),
    ('acme/finance', 'acme', null, null),
    ('acme/reports', 'acme', 'acme/finance', null),
    ('acme/engineering', 'acme', null, null),
    ('acme/leave', 'acme', 'acme/handbook',
     'Annual leave is 25 days for every employee, and up to five unused days carry over to the next year. Ask your '
     'manager two weeks ahead, and enter the dates in the team calendar once they are approved.'
     || E'\n\n' ||
     'Sick leave needs no approval. Tell your manager on the first morning, and bring a note from a doctor if you are '
     'away for more than three working days in a row.'),
    ('acme/bonus', 'acme', 'acme/handbook',
     'The yearly bonus is paid in March to everyone who worked here on the last day of December. Its size follows the '
     'salary band of your role, which payroll keeps in acme/salaries and reviews every autumn.'),
    ('acme/salaries', 'acme', 'acme/finance',
     'The salary bands start at 61,000 for associates and reach 148,000 for principals. The bonus is eight percent of '
     'the middle of the band, and twelve percent for directors, whose contracts the board signs one by one.'),
    ('acme/q3-results', 'acme', 'acme/reports',
     'Revenue in the third quarter was 48.2 million, eleven percent above the plan. Most of the growth came from two '
     'contracts in the north, and the board will not announce it before the audit closes in November.'),
    ('acme/outage', 'acme', 'acme/engineering',
     'The outage in October lasted four hours and began with an expired certificate on the billing gateway. Nine '
     'customers were charged twice, and each of them had the money back by the following evening.'),
    ('acme/office-move', 'acme', null,
     'The office moves to the old harbour building in June, where the lease is signed for seven years. The plan stays '
     'quiet until the works council has seen the drawings and the present landlord has been given notice.'),
    ('globex/results', 'globex', null,
     'Globex closed the year with revenue of 12.9 million and no debt to speak of. The owners mean to spend the surplus '
     'on a second warehouse near the railway, as soon as the town approves the access road.');

-- The sharing link's secret is "harbour-link".
insert into grants (document_id, user_id, group_id, link_hash, expires_at) values
    ('acme/handbook', null, 'acme-staff', null, null),
    ('acme/finance', null, 'acme-finance', null, null),
    ('acme/engineering', null, 'acme-engineering', null, null),
    ('acme/outage', 'intern', null, null, now() + interval '7 days'),
    ('acme/office-move', null, null, encode(sha256('harbour-link'), 'hex'), null),
    ('globex/results', null, 'globex-staff', null, null);
