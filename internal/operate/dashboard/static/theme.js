// Light or dark: the system's choice, until the user makes one.

const key = 'weir.theme';
const system = matchMedia('(prefers-color-scheme: dark)');
const root = document.documentElement;

root.dataset.theme = localStorage.getItem(key) ?? '';

export const isDark = () => (root.dataset.theme ? root.dataset.theme === 'dark' : system.matches);

export const onThemeChange = listener => system.addEventListener('change', listener);

// Switching back to what the system has follows the system again.
export function switchTheme() {
  const dark = !isDark();
  root.dataset.theme = dark === system.matches ? '' : dark ? 'dark' : 'light';
  localStorage.setItem(key, root.dataset.theme);
}
