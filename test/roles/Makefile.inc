TESTS += test/roles/add-a-role
EXTRA_DIST += test/roles/add-a-role test/roles/echo.hpp test/roles/two_processes.cpp
