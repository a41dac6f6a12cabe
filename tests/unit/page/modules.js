// The tests also run against an installed package, so test_page_modules.py passes the location of its files.

export const importModule = (fileName) => import(`${process.env.STATIC_DIRECTORY_URL}/${fileName}`);
