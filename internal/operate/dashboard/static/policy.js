// What applies to a tenant, once all its rules are put together.

import { titleOf } from './changes.js';
import { h } from './dom.js';
import { fields, written } from './fields.js';
import * as format from './format.js';
import { facts, panel } from './widgets.js';

export function policyPanel(p) {
  const unremarkable = { limit: true, secrets: true, headers: true, hours: p.hours === 'always', weight: p.weight === 1, overflow: !(p.max_backlog || p.max_age_seconds || p.ttl_seconds) };
  return panel('What applies now', h('code', p.limit), h('div.body', facts([
    ['Worst case', format.sentence(p.worst_case)],
    ['Limit from', p.limit_from && titleOf(p.limit_from)],
    ['Limit until', p.limit_until && format.moment(p.limit_until)],
    ['Shared cap', p.shared_cap],
    ...fields.filter(field => p[field.name] && !unremarkable[field.name]).map(field => [field.label, written(field, p)]),
    ['Signing secrets', p.secrets > 0 && format.number(p.secrets)],
    ['Headers', p.headers.join(', ')],
  ])));
}
