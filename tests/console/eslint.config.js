// Paths are relative to the repository's root, from which `run` starts ESLint.

import js from '@eslint/js';
import globals from 'globals';

const MARKUP = '/^(innerHTML|outerHTML|insertAdjacentHTML|dangerouslySetInnerHTML|setHTMLUnsafe|srcdoc|DOMParser)$/';

export default [
  {ignores: ['services/gateway/console/vendor/']},
  js.configs.recommended,
  {
    rules: {
      'eqeqeq': 'error',
      'max-len': ['error', 120],
      'no-eval': 'error',
      'no-shadow': 'error',
      'prefer-const': ['error', {destructuring: 'all'}],
      'quotes': ['error', 'single', {avoidEscape: true}],
      'semi': 'error',
    },
  },
  {
    files: ['services/gateway/console/**'],
    languageOptions: {globals: {...globals.browser, preact: 'readonly', preactHooks: 'readonly', dagre: 'readonly'}},
    rules: {
      'no-restricted-syntax': ['error', {
        selector: `Identifier[name=${MARKUP}], Literal[value=${MARKUP}]`,
        message: 'Text from users and models must never be parsed as markup.',
      }],
    },
  },
  {files: ['tests/console/**'], languageOptions: {globals: {...globals.node, ...globals.browser}}},
];
