// The classes of one tenant.

import { laneControls } from './controls.js';
import { attempt } from './dialog.js';
import { h } from './dom.js';
import { editRule } from './editor.js';
import { columns as laneColumns } from './lanes.js';
import { badge, name, panel, table } from './widgets.js';

export function classesPanel(app, { tenant, classes, crowded }) {
  const controls = c => h('div.actions', laneControls(app, { tenant, class: c.class }, c),
    app.isAdmin && h('button.small', { onclick: attempt(() => editRule(app, { kind: 'tenant', name: tenant, class: c.class }, false)) }, 'Rule…'));
  const columns = [
    { title: 'Class', class: 'tenant', cell: c => name(c.class) },
    { title: 'Priority', class: 'figure', cell: c => c.priority },
    ...laneColumns.filter(column => column.title !== 'Tenant'),
    { title: 'Controls', cell: controls },
  ];
  return panel('Classes', crowded && badge('warn', 'Too many: some share the lane *'), table(columns, classes, c => c.class));
}
